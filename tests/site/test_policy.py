import gzip
import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, RecordDict

from bfsr_flower import BFSRError
from bfsr_flower.api import run_study
from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.flower import client_app
from bfsr_flower.flower.client_app import make_client
from bfsr_flower.formulas.parsing import columns_of, parse
from bfsr_flower.formulas.tree import input_
from bfsr_flower.protocol import questions as m
from bfsr_flower.protocol.answers import Refusal
from bfsr_flower.protocol.packing import pack, unpack
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.site.disclosure import Concentration, singles_out
from bfsr_flower.site.policy import TEMPLATE, Policy, read_policy
from bfsr_flower.site.site import Site
from bfsr_flower.study.checkpoints import Checkpoint
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.encoding import Encoding, Input, Variable
from bfsr_flower.tables.reading import Table, read_table
from tests.cases import QUICK, clinic_table, fit, linear_table, split
from tests.flower.wiretap import run_tapped

ENCODING = Encoding(Variable("y", "number"), (), (Variable("a", "number"),), (Input("a"),))


def study(formula=None, target="y", features=None, **settings):
    return Fitting(Plan(target, make_config(QUICK | settings), features, formula=formula))


def under(policy, tables, **options):
    return run_study(study(**options), {n: Table.of(t, n) for n, t in tables.items()}, policy)


def request(question):
    return m.Request(question, ENCODING, Gaussian("identity"))


def ask(table, question, **limits):
    site = Site("north", lambda: Table.of(table, "north"), Policy(**limits))
    return site.answer(request(question))


def test_missing_code_cannot_name_one_patients_value():
    table = linear_table().round(2)
    code = str(table.a[0])
    with pytest.raises(BFSRError, match="only usual missing codes"):
        under(Policy(), split(table), formula="c0 + c1*a", **{"data.missing_codes": f"a:{code}"})
    coded = replace(ENCODING, variables=(Variable("a", "number", missing_codes=(code,)),))
    site = Site("north", lambda: Table.of(table, "north"), Policy())
    with pytest.raises(BFSRError, match="only usual missing codes"):
        site.answer(m.Request(m.Tally(), coded, Gaussian("identity")))
    table.loc[:4, "a"] = 666
    usual = {"data.missing_codes": "666,-1,99.9,unknown"}
    model = under(Policy(), {"north": table}, formula="c0 + c1*a", **usual)
    assert model.summary()["batches"][0]["imputed"] == {"a": 5}


def test_template_holds_the_defaults_and_format_version_1_opens(tmp_path):
    (tmp_path / "policy.toml").write_text(TEMPLATE)
    assert read_policy(tmp_path / "policy.toml") == Policy()
    old = read_policy(Path(__file__).parent / "fixtures/policy-v1.toml")
    assert list(dict(old).values())[:7] == [1, ["a", "y"], 20, 5, 0.25, 4, 300]
    assert (old.max_leverage, old.require_secure_sums) == (0.9, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("min_row = 3", "Did you mean 'min_rows'"), ("min_rows = '3'", "min_rows"), ("=", "not TOML")],
)
def test_mistake_in_a_policy_is_named(tmp_path, text, cause):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(BFSRError, match=cause):
        read_policy(tmp_path / "policy.toml")


def test_withheld_column_is_neither_used_nor_named_and_is_refused_if_asked_for():
    sites, policy = split(linear_table(), 150), Policy(columns=["A", "y"])
    assert columns_of(under(policy, sites).formula) == ["a"]
    for options in ({"features": ("a", "b")}, {"formula": "c0*[b=1]"}, {"target": "b"}):
        with pytest.raises(BFSRError, match="does not offer the column"):
            under(policy, sites, **options)
    site = Site("north", lambda: Table.of(linear_table(), "north"), Policy(columns=["b", "y"]))
    with pytest.raises(BFSRError, match="does not offer the column 'a'"):
        site.answer(request(m.Describe()))


@pytest.mark.parametrize(
    ("small", "options", "cause"),
    [
        (lambda t: t[:9], {}, "at least 10 usable rows"),
        (lambda t: t[:11].assign(y=[np.nan] * 2 + [*range(9)]), {}, "at least 10 usable rows"),
        (
            lambda t: t.assign(ill=["yes"] * 2 + ["no"] * 28),
            {"target": "ill"},
            "3 rows in each class",
        ),
        (
            lambda t: t[:10],
            {"formula": "c0 + c1*age + c2*age**2 + c3*smoker"},
            "at most 3 constants",
        ),
        (
            lambda t: t.assign(sex=["F"] * 2 + ["M"] * 28),
            {"formula": "c0 + c1*[sex=F]"},
            "singles out fewer than 3 rows",
        ),
    ],
)
def test_refusal_names_the_site_and_its_rule(small, options, cause):
    with pytest.raises(BFSRError, match=f"'small'.*{cause}"):
        under(Policy(), {"large": clinic_table(), "small": small(clinic_table(30, 1))}, **options)


@pytest.mark.parametrize("method", ["exact", "paper"])
@pytest.mark.quick_cases("exact")
def test_search_goes_on_without_what_one_site_refuses(method):
    small = clinic_table(13, 1).assign(sex=["F"] + ["M"] * 12)
    sites = {name: t.drop(columns="ill") for name, t in {"a": clinic_table(), "b": small}.items()}
    assert "[sex=F]" in fit(sites).formula
    policy = Policy() if method == "exact" else Policy(max_leverage=1)
    model = under(policy, sites, method=method, **{"search.population": 30, "search.offspring": 60})
    assert "age" in model.formula
    assert "sex" not in model.formula
    assert "The policy of site 'b' refuses '[sex=F]'" in " ".join(model.summary()["warnings"])
    if method == "exact":  # the paper's formulas gain constants when their scaling is folded in
        assert len(model.summary()["parameters"].keys() - {"sigma"}) <= 4


def test_cap_on_questions_stops_a_study_that_can_then_resume(tmp_path):
    tables = {name: Table.of(t, name) for name, t in split(linear_table(), 150).items()}
    with pytest.raises(BFSRError, match="allows 5 questions"):
        run_study(study(), tables, Policy(max_questions=5), Checkpoint(tmp_path, "", False, False))
    model = run_study(study(), tables, Policy(), Checkpoint(tmp_path, "", True, False))
    assert model.formula == run_study(study(), tables, Policy()).formula


def test_term_that_picks_out_a_row_gets_no_figure_from_any_question():
    table = linear_table(50)
    spike = f"exp(-1e9*(a - {float(table.a[7])!r})**2)"
    term, formula = (parse(text, ["a"].index) for text in (spike, f"c0 + c1*{spike}"))
    moments = ask(table, m.Measure((m.Terms((term, input_(0))),))).parts[0].moments
    assert list(moments.defined) == [False, True, True]
    assert not moments.crossed[:, 0].any()
    (alone,) = ask(table, m.Measure((m.Terms((term,), reference=Point(formula)),))).parts
    assert not alone.moments.crossed.any()
    assert alone.deviance == 0
    assert ask(table, m.Expand((Point(formula),))).parts == (None,)
    assert not ask(table, m.Score((Point(formula),))).deviances.any()
    alone = m.FitLocally((formula,), 10, 1e-6, False)
    assert list(ask(table, alone, max_leverage=1).constants) == [1, 1]
    with pytest.raises(BFSRError, match="only with max_leverage = 1"):
        ask(table, alone)


def test_concentration_follows_blocks_as_it_does_the_whole():
    columns = np.random.default_rng(0).normal(size=(5, 900)) * [[0], [0], [0], [1], [1]]
    columns[0, 5], columns[1, [5, 800]], columns[2, [5, 400, 800]], columns[3, 700] = 1, 1, 1, 1e4
    concentration = Concentration(3)
    for block in np.split(columns + 1e6, 3, axis=1):
        concentration.add(block)
    wanted = [True, True, False, True, False]
    assert list(concentration.singles_out()) == list(singles_out(columns, 3)) == wanted


@pytest.mark.parametrize("low", [0, 1, 18, -7.25])
def test_range_leaves_more_than_one_value_open_for_a_rare_extreme(low):
    answer = ask(linear_table(20).assign(a=low + np.arange(20)), m.Describe())
    assert answer.lows[0] < low
    assert answer.highs[0] > low + 19
    if low == 18:
        assert (answer.lows[0], answer.highs[0]) == (15, 40)


def test_range_of_decimals_leaves_five_values_open():
    answer = ask(linear_table(20).assign(a=np.round(3.7 + np.arange(20) / 10, 1)), m.Describe())
    assert (answer.lows[0], answer.highs[0]) == (3.5, 6.0)


def test_two_handshake_replies_do_not_give_a_dropped_row_away():
    def guess(seed):
        table = linear_table(60, seed)
        table.loc[0, "a"] = np.nan
        survey, description = ask(table, m.Survey("y")), ask(table, m.Describe())
        return (60 * survey.target.mean - 59 * description.means[-1] - table.y[0]) / table.y.std()

    assert np.std(list(map(guess, range(40)))) > 1


MARKERS = 987654.3125, -123456.8125, "Zebulon"


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda t: t, {}),
        (lambda t: t, {"method": "paper", "search.population": 10, "search.offspring": 10}),
        (lambda t: t, {"formula": "c0*log(age)"}),
        (lambda t: t.set_axis([*MARKERS, "F", "no"], axis=1), {}),
        (lambda t: t.assign(name=["Zebulon"] * 40 + ["other"] * 40), {}),
        (lambda t: t, {"target": "ward"}),
        (lambda t: t, {"data.categorical": "age"}),
        (lambda t: t.assign(age=["Zebulon", *t.age[1:]]), {}),
        (lambda t: t.assign(age=["<987654.3125", *t.age[1:]]), {}),
        (lambda t: t.assign(y=["Zebulon", *["other"] * (len(t) - 1)]), {}),
        (
            lambda t: t.assign(age=[MARKERS[0], *[np.nan] * (len(t) - 1)]),
            {"data.missing": "impute"},
        ),
    ],
)
def test_no_message_error_log_or_file_holds_a_rows_value(tmp_path, caplog, change, options):
    table, seen = clinic_table(80).drop(columns="ill"), []
    table.loc[3, "age"], table.loc[4, "age"], table.loc[5, "ward"] = MARKERS
    tables = {"marked": change(table), "other": clinic_table(80, 1).drop(columns="ill")}
    policy = Policy(max_leverage=1) if "method" in options else Policy()
    sites = [Site(n, lambda t=t: Table.of(t, "file"), policy) for n, t in tables.items()]
    caplog.set_level(logging.DEBUG)
    try:
        run_tapped(
            study(**options),
            sites,
            lambda name, data: seen.append(data) or data,
            checkpoint=Checkpoint(tmp_path, "", False, False),
        ).save(tmp_path)
    except BFSRError as error:
        seen.append(str(error).encode())
    assert len(seen) > 2
    seen += [caplog.text.encode(), *(p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())]
    everything = b"".join(seen).lower()
    for marker in MARKERS:
        assert str(marker).lower().lstrip("-")[:8].encode() not in everything
        assert isinstance(marker, str) or np.float64(marker).tobytes().lower() not in everything


def ask_node(folder, question, **run_config):
    context = Context(7, 0, {"data-path": str(folder / "north.csv")}, RecordDict(), run_config)
    return unpack(make_client(context).reply(pack(request(question))))


def test_deployed_node_has_a_policy_and_a_log_and_keeps_to_its_own_file(tmp_path):
    linear_table(9).to_csv(tmp_path / "north.csv", index=False)
    linear_table(99).to_csv(tmp_path / "payroll.csv", index=False)
    assert "at least 10" in ask_node(tmp_path, m.Describe()).answer.reason
    linear_table(30).to_csv(tmp_path / "north.csv", index=False)
    for key in ("dataset", "policy"):
        reply = ask_node(tmp_path, m.Describe(), **{key: str(tmp_path / "payroll.csv")})
        assert "chooses its own file" in reply.answer.reason
    sent = ask_node(tmp_path, m.Describe(), **{"data-path": str(tmp_path / "payroll.csv")}).answer
    assert sent.rows == 30
    lines = list(map(json.loads, (tmp_path / "north-audit.jsonl").read_text().splitlines()))
    assert [line["sent"] for line in lines] == ["Refusal"] * 3 + ["Description"]
    assert (lines[-1]["run"], lines[-1]["asked"], lines[-1]["columns"]) == (
        "7",
        "Describe",
        ["a", "y"],
    )
    whole = gzip.decompress(
        (tmp_path / "north-audit-messages" / lines[-1]["messages"]).read_bytes()
    )
    assert json.loads(whole)["sent"]["answer"]["means"] == list(sent.means)


@pytest.mark.parametrize("in_full", [False, True])
def test_log_has_the_whole_question_and_a_large_table_by_its_digest(tmp_path, in_full):
    linear_table(30).to_csv(tmp_path / "north.csv", index=False)
    (policy := tmp_path / "policy.toml").write_text("audit_in_full = true" * in_full)
    node = {"data-path": str(tmp_path / "north.csv"), "policy-path": str(policy)}
    draws = np.random.default_rng(0).uniform(1, 2, (600, 3))
    question = m.Weigh((m.Predictor(Point(parse("c0 + c1*a", ["a"].index)), draws),))
    reply = make_client(Context(7, 0, node, RecordDict(), {})).reply(pack(request(question)))
    sent = unpack(reply).answer.values[0]
    logged = json.loads(gzip.decompress(next(tmp_path.glob("*-messages/*")).read_bytes()))
    assert logged["asked"]["question"]["predictors"][0]["draws"] == draws.tolist()
    trimmed = {"shape": [600], "sha256": hashlib.sha256(sent.tobytes()).hexdigest()}
    assert logged["sent"]["answer"]["values"] == [sent.tolist() if in_full else trimmed]


def test_nothing_leaves_a_node_whose_log_cannot_be_written(tmp_path):
    linear_table(30).to_csv(tmp_path / "north.csv", index=False)
    (tmp_path / "north-audit-messages").write_text("in the way")
    assert isinstance(ask_node(tmp_path, m.Describe()).answer, Refusal)


def test_node_reads_its_table_once_unless_it_changes(tmp_path, monkeypatch):
    reads = []
    monkeypatch.setattr(
        client_app, "read_table", lambda path, _: reads.append(path) or read_table(path)
    )
    for rows in (30, 40):
        linear_table(rows).to_csv(tmp_path / "north.csv", index=False)
        assert [ask_node(tmp_path, m.Describe()).answer.rows for _ in range(3)] == [rows] * 3
    assert len(reads) == 2
