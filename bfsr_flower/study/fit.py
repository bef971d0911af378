"""A new study: the handshake, then a search or a given formula."""

import json
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cautions import Caution
from ..config import AUTO
from ..errors import BFSRError
from ..families.links import LOG
from ..fitting.finishing import sharpened
from ..fitting.level import with_level
from ..fitting.pooled import undefined
from ..fitting.problem import BLUR, Findings, Problem
from ..fitting.site_effects import obstacle_to_effects, with_site_effects
from ..formulas.linear import linear_parts
from ..formulas.parsing import parse
from ..formulas.symbolic import template
from ..formulas.tree import Node, constant_names, parameters
from ..phrases import in_words
from ..protocol.dialogue import Dialogue, Federation, together
from ..protocol.questions import ROUGH, Describe, Subject
from ..results.records import FamilyRecord, ModelRecord
from ..search import METHODS
from ..search.reference.regression import Reference
from ..setting_texts import as_options, names_text
from ..tables.encoding import Fold, Holdout
from .coordinator import Groundwork, Modelling
from .handshake.data_checks import one_class_sites
from .handshake.stage import (
    Agreement,
    Introductions,
    agree,
    check_can_fit,
    federate,
    first_doubts,
    held_out_share,
    introduce,
)
from .handshake.subgroups import with_subgroups
from .imputation import Imputer
from .knots import pooled_knots
from .monitor import Monitor, Silent
from .outcome_model import advise, preferred_family
from .plan import Plan
from .plan_checks import check_settings
from .precise_laws import dropping, spoilt_columns
from .searching import Searching, first_reference
from .site_baselines import settled_baselines
from .site_levels import against_pooling_formula, against_pooling_search
from .site_mix import differ_beyond_outcomes, traits
from .site_noise import Width, settled_noise
from .unseen.folds import run_folds, with_folds

_QUICK = {"sampler": "laplace", "draws": 400}
_INTERCEPTS = "model.site_intercepts"


class _Outset(NamedTuple):
    """Where a study stands once it is settled whether sites have intercepts."""

    agreed: Agreement
    met: Introductions
    problem: Problem
    reference: Reference | None = None  # of a search, if that decision has fitted it
    findings: Findings | None = None  # likewise, of a given formula


class Fitting(Modelling):
    def __init__(self, plan: Plan, monitor: Monitor | None = None) -> None:
        super().__init__(plan.config, monitor)
        self._plan, self.method = plan, METHODS[plan.config.method]
        folds = plan.config.validation.by == "rows" and plan.config.validation.folds
        ways = held_out_share(plan.config), Fold(0, folds, plan.config.seed) if folds else None
        holdouts = tuple(way for way in ways if way)
        self.subject = Subject(plan.formula is None, plan.formula or "", holdouts)
        if plan.formula is not None and not self.method.fits_constants:
            raise BFSRError(
                f"The method {self.method.name!r} fits no constants. Use 'exact' or 'paper'."
            )
        plan.survey()
        check_settings(plan)

    @property
    def identity(self) -> str:
        plan = self._plan
        return json.dumps([plan.target, plan.features, plan.exclude, plan.formula, self._settings])

    def _command(self) -> list[str]:
        plan = self._plan
        options = {
            "target": plan.target,
            "features": names_text(plan.features or ()),
            "exclude": names_text(plan.exclude),
            "formula": plan.formula,
        }
        words = [f"--{name}={value}" for name, value in options.items() if value]
        return ["fit", "SITE_FILE...", *words, *as_options({"seed": 0} | self._settings)]

    def _stages(self) -> Dialogue[ModelRecord]:
        agreed = yield from agree(self._plan, self._warnings, self.is_secure)
        self._plan, self._config = agreed.plan, agreed.plan.config
        config = self._config
        outset = yield from self._set_out(agreed, held_out_share(config))
        whole = self._model(self._prepare(outset))
        if not config.validation.folds:
            return (yield from whole)

        def repeat(fold: Fold | None) -> Dialogue[ModelRecord]:
            own = _Repetition(self._plan, outset.problem, self.monitor)
            return (yield from own._model(own._prepare((yield from own._set_out(agreed, fold)))))

        folds = run_folds(repeat, outset.met.encoding, agreed.rows, config.validation, config.seed)
        record, outcomes = yield from together(whole, folds)
        return with_folds(record, outcomes, config.validation.by)

    def _set_out(self, agreed: Agreement, holdout: Holdout | Fold | None) -> Dialogue[_Outset]:
        met, federation = yield from self._meet(agreed, holdout)
        search = self._config.search
        texts = filter(None, (self._plan.formula, *search.terms, *search.guesses))
        federation, knots = yield from together(
            self._imputer(met).fitted(federation), pooled_knots(federation, met, texts)
        )
        self._introduced = time.perf_counter()
        problem = replace(self._problem(met, federation), knots=knots)
        outset, has_intercepts = yield from self._decide(_Outset(agreed, met, problem))
        if not has_intercepts:
            return outset
        self._warnings += one_class_sites(met.sites, met.family)
        return _Outset(agreed, met, with_site_effects(problem, federation.sites))

    def _decide(self, outset: _Outset) -> Dialogue[tuple[_Outset, bool]]:
        """Whether sites get intercepts. A pooled fit that this takes is kept for the study."""
        met, problem, setting = outset.met, outset.problem, self._config.model.site_intercepts
        if self._config.model.site_baselines:
            return outset, True
        if setting != AUTO or _INTERCEPTS not in self.method.own_settings:
            return outset, setting is True
        if obstacle_to_effects([*met.sites]) or not differ_beyond_outcomes(met, problem.family):
            return outset, False
        earlier = len(self._warnings)
        if (text := self._plan.formula) is None:
            reference = yield from first_reference(problem, self.monitor)
            outset = outset._replace(reference=reference)
            reason = yield from against_pooling_search(reference, traits(met))
        else:
            problem, findings = yield from self._fit(problem, text, met)
            outset = outset._replace(problem=problem, findings=findings)
            reason = yield from against_pooling_formula(problem, findings.supported[0])
        if reason:
            del self._warnings[earlier:]  # they are about the pooled fit
            problem.warn(
                "intercepts_chosen",
                f"{reason} Each site therefore has an intercept of its own: name the site when "
                f"you predict. Set {_INTERCEPTS}=false to keep to one intercept.",
            )
        return outset, bool(reason)

    def _meet(
        self, agreed: Agreement, holdout: Holdout | Fold | None
    ) -> Dialogue[tuple[Introductions, Federation]]:
        encoding = replace(agreed.encoding, holdout=holdout)
        meeting = introduce(encoding, agreed.family, Describe(), self._warnings, self.is_secure)
        if self._validates:
            meeting = with_subgroups(meeting, encoding, agreed.family, self._config)
        met = yield from meeting
        limit = self.method.size_limit(agreed.family, met.schema.rows)
        given = (parse(text, met.schema.column) for text in self._config.search.terms)
        self._config = self._config.with_size_limit(limit + sum(term.size for term in given))
        if self._validates:  # a repetition has some of the same rows
            self._settle(first_doubts(agreed, met))
        check_can_fit(met, self._warnings)
        return met, (yield from federate(met, self._config))

    def _imputer(self, met: Introductions) -> Imputer:
        text = self._plan.formula
        tree = None if text is None else met.family.link.predictor(parse(text, met.schema.column))
        return Imputer(met, met.schema, tree)

    def _problem(self, met: Introductions, federation: Federation) -> Problem:
        is_search, config = self._plan.formula is None, self._config
        problem = Problem(
            federation,
            met.schema,
            config.search,
            config.seed,
            warnings=self._warnings,
            bounds=config.posterior.bounds,
            needs_sandwich=met.needs_sandwich,
            incomplete_rows=met.incomplete_rows,
            recorded={i: share for i, share in enumerate(met.recorded.tolist()) if share < 1},
        )
        problem = under_policies(problem, met, is_search)
        limiting = [name for name, site in met.sites.items() if site.is_limited]
        if limiting and not self.method.keeps_to_a_limit:
            raise BFSRError(
                f"The method {self.method.name!r} asks about more formulas than the policy of site "
                f"{limiting[0]!r} allows. It needs max_leverage = 1 in every site's policy, and "
                "then patients can be read from the answers. The default method needs no change."
            )
        patients = np.array([site.patients for site in met.sites.values()], float)
        problem = self.method.prepared(problem, patients)
        return problem.with_blur(BLUR) if limiting and is_search else problem

    def _prepare(self, outset: _Outset) -> Dialogue[Groundwork]:
        agreed, met, problem, reference, findings = outset
        text, config = self._plan.formula, self._config
        judges, chooses = self._plan.judges_family, self._plan.chooses_family
        noise = dict[str, Width]()
        if text is None:
            searching = Searching(self.method, config, self.monitor, met.sites)
            problem, findings, reference = yield from searching.run(problem, chooses, reference)
            self._progress = searching.progress
        elif findings is None:
            problem, findings = yield from self._fit(problem, text, met)
        if self.method.needs_only_totals:
            if columns := (yield from spoilt_columns(problem, met, findings.supported[0])):
                return (yield from self._prepare_without_gaps(agreed, met, columns))
            problem, findings = yield from self._imputer(met).settled(problem, findings)
        if config.model.site_baselines and problem.effects:
            problem, findings = yield from settled_baselines(problem, findings, text is not None)
        if config.model.site_noise:
            problem, findings, noise = yield from settled_noise(
                problem, findings, met.sites, text is not None
            )
        if judges and not chooses:
            advise(problem, (yield from preferred_family(problem, findings.supported[0])))
        batches = met.batch_records(0, problem.federation.powers.values())
        return Groundwork(
            problem,
            self.method,
            findings,
            met.site_records(),
            batches,
            text is not None,
            met,
            noise=noise,
            adjusts_intervals=chooses,
            reference=reference,
        )

    def _prepare_without_gaps(
        self, agreed: Agreement, met: Introductions, columns: set[str]
    ) -> Dialogue[Groundwork]:
        text = (
            f"The rows that lack {in_words([*map(repr, sorted(columns))])} were left out. The "
            "others follow the formula so closely that imputed values would only blur it."
        )
        self._warnings[:] = [*agreed.warnings, Caution("rows_dropped", text)]
        agreed = agreed._replace(
            encoding=dropping(agreed.encoding, columns), warnings=[*self._warnings]
        )
        return (yield from self._prepare((yield from self._set_out(agreed, met.encoding.holdout))))

    def _given(self, problem: Problem, text: str) -> Node:
        """The predictor of the user's formula."""
        family, rows = problem.family, problem.schema.rows
        tree = family.link.predictor(problem.parse(text))
        printed = parse(template(tree, problem.schema.inputs), problem.schema.column)
        for leaf in sorted(set(parameters(tree)).difference(parameters(printed))):
            raise BFSRError(
                f"The constant c{leaf.label} has no effect on the formula. Leave it out."
            )
        tree = with_level(tree, family)
        for name in sorted(problem.bounds.keys() - constant_names(tree)):
            raise BFSRError(
                f"The likelihood {family.name!r} has a level of its own in place of the intercept, "
                f"so {name} can have no bounds."
            )
        if problem.effects and linear_parts(tree).intercept is None:
            form = "exp(c0 + ...)" if family.links[0] is LOG else "c0 + ..."
            raise BFSRError(f"With model.site_intercepts the formula needs an intercept: {form}")
        if (count := len(parameters(tree))) >= rows:
            tempered = set(problem.federation.powers.values()) != {1}
            raise BFSRError(
                f"The formula has {count} constants, which is too many for {rows} rows."
                + " That is what the rows count as; lower search.temperature." * tempered
            )
        if tree.op == "add" and family.link is not family.links[0] is LOG:
            problem.warn(
                "formula_is_a_sum",
                f"With the likelihood {family.name!r} the formula is the expected outcome itself, "
                "so the terms of this sum add to it. For the usual regression, in which they "
                "multiply it, write exp(...) around the sum.",
            )
        return tree

    def _fit(
        self, problem: Problem, text: str, met: Introductions
    ) -> Dialogue[tuple[Problem, Findings]]:
        """A site with a limit would refuse exact sums at many constants, or over small folds."""
        tree = self._given(problem, text)
        limiting = any(site.is_limited for site in met.sites.values())
        self.monitor.report("Fitting", 0, 1)
        if problem.most_constants is not None and len(parameters(tree)) > problem.most_constants:
            raise (yield from undefined(problem, problem.start(tree)))
        if limiting and (linear_parts(tree).bends or self.subject.holdouts):
            problem = problem.with_blur(ROUGH)
        fitted = yield from self.method.fit(problem, tree, self._config.posterior.priors)
        if problem.is_limited:
            problem, fitted = yield from sharpened(problem, fitted)
        return problem, Findings([fitted], [])


class _Repetition(Fitting):
    """The study without one fold. No site samples for it, and it needs no figures of its own."""

    _validates = False

    def __init__(self, plan: Plan, whole: Problem, monitor: Monitor) -> None:
        """It takes from the `whole` study its site intercepts, and the horizon of its risks."""
        config, horizon = plan.config, FamilyRecord.of(whole.family).details.get("horizon")
        changes = {
            "posterior": config.posterior.model_copy(update=_QUICK),
            "model": config.model.model_copy(update={"horizon": horizon}),
        }
        super().__init__(replace(plan, config=config.model_copy(update=changes)), Silent(monitor))
        self.is_secure, self._has_intercepts = whole.federation.is_secure, bool(whole.effects)

    def _decide(self, outset: _Outset) -> Dialogue[tuple[_Outset, bool]]:
        yield from ()
        return outset, self._has_intercepts and len(outset.met.sites) > 1


def under_policies(problem: Problem, met: Introductions, searching: bool) -> Problem:
    rows, secure = met.schema.rows, problem.federation.is_secure
    limits = {
        name: int(
            own.most_constants * (rows / own.patients if secure and own.counts_all_rows else 1)
        )
        for name, own in met.sites.items()
        if own.most_constants is not None
    }
    if not limits:
        return problem
    site = min(limits, key=limits.__getitem__)
    if limits[site] < 1:
        raise BFSRError(f"The policy of site {site!r} allows no constant in a formula.")
    if searching and limits[site] < min(problem.config.max_size, problem.schema.rows) // 4:
        problem.warn(
            "policy_limits_constants",
            f"The policy of site {site!r} limits formulas to {limits[site]} constants.",
        )
    # A site describes an input as constant if it differs in only a few rows.
    refused = frozenset(i for own in met.sites.values() for i in own.refused if not own.spreads[i])
    return replace(problem, most_constants=limits[site], refused=refused)
