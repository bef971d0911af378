"""The report's Jinja template."""

_MACROS = """
{% macro fixed(value, digits=3) %}
{% if value is none or value|abs >= 1e4 %}{{ value|short }}
{%- else %}{{ "%.*f"|format(digits, value|round(digits) + 0.0) }}{% endif %}
{% endmacro %}
{% macro share(value) %}{{ value|short if value is none else "%.0f%%"|format(100 * value) }}{% endmacro %}
{% macro chance(p) %}{{ "< 0.001" if p < 0.001 else "= %.3f"|format(p) }}{% endmacro %}
{% macro label(scheme) %}
<span class="tag">{{ scheme.label }}</span>
{% if scheme.optimistic and scheme.label == "held-out" %}<span class="tag warn">optimistic</span>{% endif %}
{% endmacro %}

{% macro constant(name, own) %}
<tr><th class="text">{{ name }}</th><td>{{ own.value|beside_sd(own.sd) }}</td>
<td>{{ own.lower_95|beside_sd(own.sd) }} to {{ own.upper_95|beside_sd(own.sd) }}</td>
<td>{{ own.sd|short }}</td></tr>
{% endmacro %}

{% macro figures(name, own, class="") %}
<tr class="{{ class }}"><th class="text">{{ name }}</th>
<td>{{ own.rows }}{% if own.rows_undefined %} (+{{ own.rows_undefined }} undefined){% endif %}</td>
{% if binary %}
<td>{{ fixed(own.auc) }}</td><td>{{ fixed(own.log_loss) }}</td><td>{{ fixed(own.brier) }}</td>
<td>{{ fixed(own.calibration_intercept, 2) }}</td>
{% else %}
<td>{{ fixed(own.r2) }}</td><td>{{ own.rmse|short }}</td>
<td>{{ share(own.coverage_50) }}</td><td>{{ share(own.coverage_95) }}</td>
<td>{{ own.calibration_intercept|beside(own.rmse) }}</td>
{% endif %}
<td>{{ fixed(own.calibration_slope, 2) }}</td></tr>
{% endmacro %}

{% macro intervals(rows) %}
<table class="intervals">
{% for row in rows %}
{% set value, lower, upper = row.figures %}
<tr class="{{ row.kind }}"><th class="text">{{ row.label }}</th>
<td><svg aria-hidden="true">
{% if row.zero %}<line class="zero" x1="{{ row.zero }}%" x2="{{ row.zero }}%" y1="-15%" y2="115%"/>{% endif %}
<line x1="{{ row.places[1] }}%" x2="{{ row.places[2] }}%" y1="50%" y2="50%"/>
<circle cx="{{ row.places[0] }}%" cy="50%" r="3.5"/></svg></td>
<td><span>{{ value|beside(5 * (upper - lower)) }}</span>
<small><span>({{ lower|beside(5 * (upper - lower)) }}</span> to <span>{{ upper|beside(5 * (upper - lower)) }})</span></small></td></tr>
{% endfor %}
</table>
{% endmacro %}

{% macro chart(title, image, caption) %}
{% if image %}
<figure><h3>{{ title }}</h3><img src="{{ image }}" alt="Chart: {{ title }}">
<figcaption>{{ caption }}</figcaption></figure>
{% endif %}
{% endmacro %}
"""

_FORMULA = """
<h1>A formula for {{ record.target }}</h1>
<p class="soft">From {{ "{:,}".format(record.sites|sum(attribute="rows")) }} rows at
{{ record.sites|length }} site{{ "s" if record.sites|length > 1 }}.
{% if record.given %}The formula was given, and its constants were fitted.
{% else %}The method <code>{{ summary.method }}</code> found it.{% endif %}</p>
{% if record.warnings %}
<section id="warnings"><h2>Warnings</h2>
<ul>{% for text in record.warnings %}<li>{{ text }}</li>{% endfor %}</ul></section>
{% else %}
<p class="soft">The run gave no warnings.</p>
{% endif %}
<div class="formula" id="formula">{{ typeset(chosen, record.outcome) }}</div>
<div class="tiles">
{% for title, scheme in schemes.items() if scheme.overall %}
<div><b>{{ "AUC" if binary else "R²" }} {{ fixed(scheme.overall.auc if binary else scheme.overall.r2, 2) }}</b>
<span class="soft">{{ title }}, n = {{ scheme.overall.rows }}{{ ", within sites" if binary and scheme.sites|length > 1 }}</span>
{{ label(scheme) }}</div>
{% endfor %}
<div><b>{{ chosen.complexity }} nodes</b><span class="soft">Size</span></div>
</div>
<nav><a href="#constants">Constants</a><a href="#calculator">Calculator</a>
{% if effects %}<a href="#effects">Effects</a>{% endif %}
<a href="#sites">Sites and performance</a>
{% if forests %}<a href="#agreement">Agreement</a>{% endif %}
{% if record.drift %}<a href="#drift">Drift</a>{% endif %}
<a href="#rivals">Other formulas</a><a href="#diagnostics">Diagnostics</a>
<a href="#reproduce">Reproducing</a></nav>

<section id="constants"><h2>Constants</h2>
<p><code>{{ record.outcome }} = {{ chosen.template }}</code></p>
<div class="scroll"><table>
<thead><tr><th class="text">Constant</th><th>Value</th><th>95% credible interval</th><th>SD</th></tr></thead>
{% for name, own in summary.parameters.items() %}
{{ constant("sigma (noise)" if name == "sigma" else name, own) }}
{% endfor %}
{% for site, own in summary.site_offsets.items() %}{{ constant("Offset at " ~ site, own) }}{% endfor %}
</table></div>
{% if remarks %}<ul class="soft">{% for remark in remarks %}<li>{{ remark }}</li>{% endfor %}</ul>{% endif %}
{% if not record.given %}
<p class="soft">The intervals take the formula's structure as known, though the same rows chose it.</p>
{% endif %}
</section>

<section id="calculator"><h2>Calculator</h2>
<form id="calculator-form" autocomplete="off" novalidate><div class="grid">
{% for field in fields %}
<label>{{ field.variable.name }}
{% if field.scale %}
<input id="field-{{ loop.index0 }}" type="number" step="any"
data-typical="{{ field.typical|beside(field.scale.spread) }}"
placeholder="{{ field.scale.low|short(12) }} to {{ field.scale.high|short(12) }}">
{% else %}
<select id="field-{{ loop.index0 }}" data-typical="{{ field.typical }}">
<option value="">{{ "(missing)" if field.may_be_missing }}</option>
{% for name, code in field.choices.items() %}<option value="{{ code }}">{{ name }}</option>{% endfor %}
</select>
{% endif %}
</label>
{% endfor %}
{% if chosen.site_offsets %}
<label>Site<select id="site"><option>(a new site)</option>
{% for site in chosen.site_offsets %}<option>{{ site }}</option>{% endfor %}</select></label>
{% endif %}
<button type="button" id="typical">Use typical values</button></div>
<div class="tiles" aria-live="polite">
<div><b><output id="prediction"></output></b><span class="soft">
{{ "Probability of " ~ summary.positive_class if binary else "Predicted " ~ record.target }}</span></div>
{% for level in (50, 95) %}
<div><b><output id="lower_{{ level }}"></output> to <output id="upper_{{ level }}"></output></b>
<span class="soft">{{ level }}% {{ "credible" if binary else "prediction" }} interval</span></div>
{% endfor %}
</div><p id="notes" role="status"></p>
<noscript>The calculator needs JavaScript.</noscript>
<p class="soft">It runs in this page, and sends nothing.</p></form></section>

{% if effects %}
<section id="effects"><h2>Effect of each input</h2>
<p class="soft">The predicted {{ "probability" if binary else record.target }}
{{- " at an average site" if chosen.site_offsets }}, with its 95% credible band. The other inputs stay
at their means (dotted) or commonest levels. These are associations, not causes, and the ends of a
range may hold few rows.</p>
<div class="grid">
{% for effect in effects %}
<figure><h3>{{ effect.field.variable.name }}</h3>
{% if effect.curve %}<img src="{{ effect.curve }}" alt="The prediction against {{ effect.field.variable.name }}">
{% else %}{{ intervals(effect.rows) }}{% endif %}</figure>
{% endfor %}
</div></section>
{% endif %}
"""

_SITES = """
<section id="sites"><h2>Sites and performance</h2>
<div class="scroll"><table>
<thead><tr><th class="text">Site</th><th>Rows fitted</th><th>Held out</th><th>Dropped for missing values</th>
<th>Values imputed</th></tr></thead>
{% for site in record.sites %}
<tr><th class="text">{{ site.name }}</th><td>{{ site.rows }}</td><td>{{ held_out[site.name] }}</td>
<td>{{ site.rows_dropped }}</td><td>{{ imputed[site.name] }}</td></tr>
{% endfor %}
</table></div>
{% if record.drift %}<p>The figures below are for the rows of the last update.</p>{% endif %}
{% for title, scheme in schemes.items() %}
<h3>{{ title }} {{ label(scheme) }}</h3>
<p class="soft">{{ scheme.note }}</p>
{% if scheme.overall %}
<div class="scroll"><table>
<thead><tr><th class="text">Site</th><th>Rows</th>
{% if binary %}<th>AUC</th><th>Log loss</th><th>Brier score</th>
{% else %}<th>R²</th><th>RMSE</th><th>In 50% interval</th><th>In 95% interval</th>{% endif %}
<th>Calibration intercept</th><th>Calibration slope</th></tr></thead>
{% for site, own in scheme.sites.items() %}{{ figures(site, own) }}{% endfor %}
{% if scheme.sites|length > 1 %}{{ figures("Together", scheme.overall, "strong") }}{% endif %}
</table></div>
{% endif %}
{% for site, reason in scheme.withheld.items() %}
<p class="soft">No figures for {{ site }}: {{ reason }}.</p>
{% endfor %}
{% endfor %}
{% if schemes %}
<p class="soft">A calibrated model has an intercept of 0 and a slope of 1. A positive intercept means
that outcomes are higher than predicted, and a slope under 1 that predictions are too extreme.
{% if binary %}The AUC of the sites together compares rows within a site only, and calibration is by site.{% endif %}
{% if not record.validation.held_out %}No rows were held out; <code>validation.fraction</code> does that.{% endif %}</p>
{% endif %}
{% if calibrations.values()|select|list %}
<h2>Calibration</h2>
<p class="soft">Each point is a group of at least ten of one site's rows, with like predictions.
{% for site, mark in marks.items() %}
<span style="color: {{ mark.colour }}">{{ mark.glyph }}</span>&nbsp;{{ site }}&ensp;
{% endfor %}</p>
<div class="grid">
{% for title, image in calibrations.items() %}{{ chart(title, image, label(schemes[title])) }}{% endfor %}
</div>
{% endif %}
</section>

{% if forests %}
<section id="agreement"><h2>Do the sites agree?</h2>
<p class="soft">Each site's own estimate with its 95% interval, then the pooled one and the mean of a
random-effects model. I² is the share of the scatter that chance does not explain. A constant is marked
if a robust test finds the difference, allowing for the number of constants. Few or small sites can
hide one.
{% if one_step %}† One Newton step from the pooled estimate: for a searched formula's inner constant,
or where the site alone has no finite estimate.{% endif %}</p>
<div class="grid wide">
{% for name, rows in forests.items() %}
{% set own = record.agreement[name] %}
<figure><h3>{{ name }}: <code>{{ own.term }}</code>
{% if own.disagree %}<span class="tag warn">sites disagree</span>{% endif %}</h3>
{{ intervals(rows) }}
<figcaption>Q = {{ own.q|short }} on {{ own.sites|length - 1 }} df, p {{ chance(own.p) }};
I² = {{ share(own.i2) }}; τ = {{ own.tau|short }}; robust p {{ chance(own.robust_p) }}</figcaption></figure>
{% endfor %}
</div></section>
{% endif %}

{% if record.drift %}
<section id="drift"><h2>Drift</h2>
{% if record.drift.alarms %}
<p>The new rows differ from the old ones.{{ " A new search is advised." if record.drift.new_search_advised }}</p>
{% set kinds = {
  "mean": "Input's mean, in SDs", "range": "Share outside the input's range",
  "level": "Outcome's level, in " ~ ("log odds" if binary else "residual SDs"),
  "constants": "Constants", "noise": "Error, as a ratio"} %}
<div class="scroll"><table>
<thead><tr><th class="text">Change</th><th class="text">Input</th><th class="text">Site</th><th>Size</th><th>p</th></tr></thead>
{% for alarm in record.drift.alarms %}
<tr><th class="text">{{ kinds[alarm.kind] }}</th><td class="text">{{ alarm.input or "" }}</td>
<td class="text">{{ alarm.site or "All new rows" }}</td><td>{{ alarm.size|short }}</td><td>{{ alarm.p|short(2) }}</td></tr>
{% endfor %}
</table></div>
{% else %}<p>No drift was found in the last update.</p>{% endif %}
<div class="scroll"><table>
<thead><tr><th class="text">Run</th><th class="text">Site</th><th>Rows</th><th>Weight kept</th></tr></thead>
{% for batch in record.batches %}
<tr><th class="text">{{ "Update %d"|format(batch.update) if batch.update else "First fit" }}</th>
<td class="text">{{ batch.site }}</td><td>{{ batch.rows }}</td><td>{{ share(batch.retained) }}</td></tr>
{% endfor %}
</table></div></section>
{% endif %}
"""

_RUN = """
<section id="rivals"><h2>Other formulas</h2>
<p class="soft">{% if rivals|length > 1 %}These had support enough to compare their evidence. The probability
is among them alone, and includes the prior for short formulas.
{% else %}The evidence was computed for this formula only.{% endif %}</p>
<div class="scroll"><table>
<thead><tr><th>Probability</th><th>Log evidence</th><th>BIC</th><th>Size</th><th class="text">Formula</th></tr></thead>
{% for own, probability in rivals %}
<tr class="{{ "strong" if loop.first }}"><td>{{ share(probability) }}</td><td>{{ "%.1f"|format(own.log_evidence) }}</td>
<td>{{ "%.1f"|format(own.bic) }}</td><td>{{ own.complexity }}</td><td class="text long">{{ typeset(own) }}</td></tr>
{% endfor %}
</table></div>
<div class="grid">
{{ chart("Accuracy against size", sizes, "The star is the chosen formula.") }}
{{ chart("Pareto front", pareto, "In-sample. The star is the chosen formula.") }}
{{ chart("The search's progress", progress, "BIC plus the size penalty; lower is better.") }}
</div>
{% if front %}
<h3>{{ "The Pareto front" if chosen.objectives else "The best formula at each size" }}
<span class="tag">in-sample</span></h3>
<div class="scroll"><table>
<thead><tr><th>Size</th><th>BIC</th><th>{{ "Log loss" if binary else "RMSE" }}</th>
{% for name in losses %}<th class="text">Loss at {{ name[5:] }}</th>{% endfor %}<th class="text">Formula</th></tr></thead>
{% for own in front %}
<tr class="{{ "strong" if own.formula == chosen.formula }}"><td>{{ own.complexity }}</td>
<td>{{ "%.1f"|format(own.bic) }}</td><td>{{ own.error|short(4) }}</td>
{% for name in losses %}<td class="text">{{ "%.1f"|format(own.objectives[name]) }}</td>{% endfor %}
<td class="text long">{{ typeset(own) }}</td></tr>
{% endfor %}
</table></div>
{% endif %}
</section>

<section id="diagnostics"><h2>Sampler diagnostics</h2>
{% set meanings = {
  "r_hat": ("R-hat", "Agreement of the chains; under 1.05 is good."),
  "ess_bulk": ("Bulk ESS", "Effective draws for means."),
  "ess_tail": ("Tail ESS", "Effective draws for intervals."),
  "divergences": ("Divergences", "There should be none."),
  "pareto_k": ("Pareto k", "Of the closing round's weights; under 0.7 is good."),
  "ess_importance": ("Importance ESS", "Effective draws of the closing round."),
  "nonlinearity": ("Nonlinearity", "The linearisation's error in sigmas; under 0.3 is good.")} %}
<p>The sampler is {{ settings["posterior.sampler"] }}, with {{ chosen.count }} draws.
{% if "ess_importance" in chosen.diagnostics %}
R-hat and the bulk and tail ESS describe the chains at the sites, before the closing round corrected them.
{% endif %}</p>
<div class="scroll"><table>
{% for name, value in chosen.diagnostics.items() %}
{% set title, meaning = meanings.get(name, (name, "")) %}
<tr><th class="text" style="min-width: 7.5rem">{{ title }}</th><td>{{ value|round(3)|short(4) }}</td><td class="text soft">{{ meaning }}</td></tr>
{% endfor %}
</table></div></section>

<section id="reproduce"><h2>Reproducing this result</h2>
{% if run %}
<p>The run took {{ run.round_trips }} round trips and {{ "%.0f"|format(run.seconds.total) }} s.
With the same site files, policies and versions, this command repeats it:</p>
<pre id="command">{{ command }}</pre>
<p class="soft">{% for name, version in run.versions.items() %}{{ name }} {{ version }}{{ "." if loop.last else "," }}
{% endfor %}</p>
{% else %}
<p>This report was made from a stored model, which keeps its settings but not its search or versions.</p>
{% endif %}
<dl class="settings">
{% for key, value in settings.items() %}
<div><dt><code>{{ key }}</code></dt><dd>{{ value or "none" }}</dd></div>
{% endfor %}
</dl></section>
"""

PAGE = (
    _MACROS.strip().replace("\n\n", "\n")
    + """
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src '{{ script_hash }}'">
<title>A formula for {{ record.target }}</title><style>{{ style }}</style></head><body><main>
"""
    + _FORMULA
    + _SITES
    + _RUN
    + """</main>
<script type="application/json" id="model">{{ calculator|tojson }}</script>
<script>{{ script }}</script></body></html>
"""
)
