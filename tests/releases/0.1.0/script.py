"""A user's script for release 0.1.0, which uses all of its documented interface. Never edit it.

Run it in an empty folder. With `--all` it goes on to the demo and to the commands that start
servers, on loopback, which take minutes and need nginx.
"""

import contextlib
import io
import json
import shlex
import shutil
import socket
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bfsr_flower import BFSRClassifier, BFSRError, BFSRRegressor, Model, fit, load_model, update

TABLES = Path(__file__).parent / "tables"
FORMATS = ("text", "latex", "python", "r", "sql", "excel")
RESULT_FILES = {"report.html", "model.json", "summary.json", "front.csv", "posterior.nc"}
PREDICTED = {"prediction", "predictive_mean", "note"}
PREDICTED |= {"lower_50", "upper_50", "lower_95", "upper_95"}
FRONT = {"complexity", "bic", "score", "rmse", "formula", "template"}
FRONT |= {"initial_values", "recommended"}
SUMMARY = {"method", "seed", "target", "likelihood", "positive_class", "outcome", "formula"}
SUMMARY |= {"template", "complexity", "bic", "log_evidence", "round_trips", "seconds", "parameters"}
SUMMARY |= {"site_offsets", "imputed", "diagnostics", "rivals", "sites", "batches", "validation"}
SUMMARY |= {"agreement", "warnings"}
LINE = "c0 + c1*age + c2*dose"
QUICK = {"posterior.sampler": "laplace", "posterior.draws": 100}
QUICK |= {"search.generations": 2, "search.offspring": 40}
SET_QUICK = " ".join(f"--set {key}={value}" for key, value in QUICK.items())
ONE_FIT = f"--target score --formula '{LINE}' {SET_QUICK}"

sites = {name: pd.read_csv(TABLES / f"{name}.csv") for name in ("north", "south", "east")}
west, new = pd.read_csv(TABLES / "west.csv"), pd.read_csv(TABLES / "new.csv")
rows = pd.concat(sites, names=["site"]).reset_index("site").reset_index(drop=True)


def functions() -> None:
    features = ["age", "sex", "dose"]
    model = fit(sites, "score", features=features, method="exact", seed=1, settings=QUICK)
    assert isinstance(model, Model)
    assert "dose" in model.formula
    assert "dose" in model.latex()
    assert "dose" in {symbol.name for symbol in model.sympy().atoms(sympy.Symbol)}
    assert "<math" in model._repr_html_()
    summary = model.summary()
    assert summary.keys() >= SUMMARY
    assert summary["seconds"].keys() >= {"search", "posterior", "total"}
    assert summary["parameters"]["sigma"].keys() >= {"value", "mean", "sd", "lower_95", "upper_95"}
    assert summary["validation"]["in_sample"]["overall"]["r2"] > 0.6
    assert set(model.front()) >= FRONT
    assert set(model.predict(new)) >= PREDICTED
    assert len(model.predict(TABLES / "new.csv")) == len(new)

    model.save("python")
    model.save(Path("python"), force=True)
    model.save("alone.json")
    assert {path.name for path in Path("python").iterdir()} >= RESULT_FILES
    assert load_model("python").formula == load_model("alone.json").formula == model.formula
    assert load_model("python").front().empty
    for old in (model, "python", Path("alone.json")):
        newer = update(old, {"west": west}, seed=2, settings={"update.forgetting": 0.8})
        drift = newer.summary()["drift"]
        assert drift.keys() >= {"detected", "inputs", "relation", "new_search_advised", "alarms"}

    own = QUICK | {"model.site_intercepts": True, "posterior.priors": "c1=normal(0.1,1)"}
    model = fit(sites, target="shifted", formula=LINE, settings=own)
    assert model.summary()["site_offsets"].keys() == sites.keys()
    south, east = (model.predict(new, site=name)["prediction"] for name in ("south", "east"))
    assert south[1] > east[1] + 2
    assert np.isclose(model.predict(new, site_column="hospital")["prediction"][1], south[1])
    assert all(model.export(name, site="south") != model.export(name) for name in FORMATS)
    assert all(warning.strip() for warning in model.summary()["warnings"])

    try:
        fit(sites, "scor", settings=QUICK)
    except BFSRError as error:
        mistake = error
    assert isinstance(mistake, ValueError)


def settings() -> None:
    """Every key, with a method that takes it."""
    small = {name: table[["age", "sex", "dose", "ward", "score"]] for name, table in sites.items()}
    common = QUICK | {"search.population": 12, "search.max_size": 25, "posterior.max_models": 2}
    methods = {
        "exact": {
            "data.categorical": "sex",
            "model.likelihood": "gaussian",
            "validation.fraction": 0.2,
            "search.size_penalty": 2,
            "search.operators": "+,-,*,/,ln,exp,**,sin,sqrt,cos,tanh,abs,square",
            "search.required": "age,[sex=F]",
            "search.guesses": "c0 + c1*age + c2*[sex=F]",
            "search.initial_values": "c1=0.1",
            "search.time_limit": 600,
        },
        "paper": {"search.fusion": "laplace"},
        "mean_shift": {},
        "multi_objective": {
            "search.objectives": "bic,weighted_error,kendall,wasserstein,size",
            "search.temperature": 0.5,
            "search.recommend": "mean_site",
        },
    }
    for method, own in methods.items():
        model = fit(small, "score", exclude=["ward"], settings=common | own | {"method": method})
        assert model.summary()["method"] == method
    assert {"loss_north", "rmse_north", "kendall_north"} <= set(model.front())

    own = QUICK | {"data.missing": "impute", "model.positive_class": "no", "seed": 3}
    model = fit(sites, "ill", formula="c0 + c1*`weight (kg)` + c2*[ward=b]", settings=own)
    summary = model.summary()
    assert (summary["likelihood"], summary["positive_class"]) == ("bernoulli", "no")
    assert summary["imputed"]["weight (kg)"]["rows"] == rows["weight (kg)"].isna().sum()
    assert "log_loss" in model.front()


def estimators() -> None:
    X, y, labels = rows[["age", "dose"]], rows["score"], rows["site"]
    regressor = BFSRRegressor(method="exact", formula=LINE, settings=QUICK, random_state=1)
    regressor.fit(X, y, sites=labels)
    assert regressor.formula_ == regressor.model_.formula
    assert regressor.score(X, y, sample_weight=np.ones(len(y)), sites=None) > 0.6
    (low, high), middle = regressor.predict_interval(X, level=0.5).T, regressor.predict(X)
    assert ((low < middle) & (middle < high)).all()
    regressor.partial_fit(west[["age", "dose"]], west["score"], sites=["west"] * len(west))
    assert len(regressor.model_.summary()["batches"]) == 4
    pipeline = make_pipeline(StandardScaler(), BFSRRegressor(settings=QUICK))
    assert "x1" in pipeline.fit(X, y, bfsrregressor__sites=labels)[-1].formula_

    classifier = BFSRClassifier(formula="c0 + c1*age", settings=QUICK)
    scores = cross_val_score(classifier, X, rows["ill"], cv=2, params={"sites": labels})
    assert scores.mean() > 0.5
    classifier = clone(classifier).partial_fit(X, rows["ill"], classes=["no", "yes"], sites=labels)
    assert list(classifier.classes_) == ["no", "yes"]
    assert set(classifier.predict(X)) == {"no", "yes"}
    assert np.allclose(classifier.predict_proba(X).sum(axis=1), 1)
    assert classifier.predict_interval(X).shape == (len(X), 2)


def bfsr(line: str, code: int = 0) -> str:
    """Runs the installed command in this process, which saves importing it each time."""
    (command,) = entry_points(group="console_scripts", name="bfsr")
    sys.argv = ["bfsr", *shlex.split(line)]
    output, status = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), None
    try:
        with contextlib.redirect_stdout(output):
            command.load()()
    except SystemExit as end:
        status = end.code
    assert (status or 0) == code, line
    output.seek(0)
    return output.read()


def summary_of(folder: str) -> dict:
    return json.loads(Path(folder, "summary.json").read_text("utf-8"))


def commands() -> None:
    shutil.copytree(TABLES, ".", dirs_exist_ok=True)
    rows.to_csv("everyone.csv", index=False)
    Path("policy.toml").write_text("min_rows = 20\n")
    columns = "--target score --features age,sex,dose,ward --exclude ward"
    assert "predict" in bfsr("--help")
    assert "dose" in bfsr(f"check north.csv {columns} --set data.missing=drop --policy policy.toml")

    search = f"fit north.csv south.csv {columns} --method exact --seed 1 {SET_QUICK} --out search"
    Path("cap.toml").write_text("max_questions = 4\n")
    bfsr(f"{search} --policy cap.toml", code=2)
    bfsr(f"{search} --policy policy.toml --resume")
    bfsr(search, code=2)
    assert {path.name for path in Path("search").iterdir()} >= RESULT_FILES
    assert summary_of("search").keys() >= SUMMARY
    assert set(pd.read_csv("search/front.csv")) >= FRONT

    own = "--site-column site --set model.site_intercepts=true"
    bfsr(f"fit everyone.csv {ONE_FIT} {own} --out search --force")
    for option in ("", "--site south", "--site-column hospital"):
        bfsr(f"predict search new.csv {option} --out predictions.csv")
        assert set(pd.read_csv("predictions.csv")) >= PREDICTED
    for name in FORMATS:
        code = bfsr(f"export search/model.json --format {name} --site south")
        assert code == load_model("search").export(name, site="south")
    west.assign(site="west").to_csv("more.csv", index=False)
    own = "--site-column site --seed 1 --set update.forgetting=0.5 --policy policy.toml"
    bfsr(f"update search more.csv {own} --out newer --resume --force")
    assert "west" in summary_of("newer")["site_offsets"]


def set_up_study() -> None:
    with socket.socket() as one, socket.socket() as other:
        for held in (one, other):
            held.bind(("127.0.0.1", 0))
        port, link_port = one.getsockname()[1], other.getsockname()[1]
        bfsr(f"study init study --host 127.0.0.1 --port {port} --link-port {link_port}")
        for name in ("north", "south"):
            place = f"--coordinator 127.0.0.1:{port} --ca study/ca.crt"
            bfsr(f"site init {name} --name {name} --data {name}.csv {place}")
            bfsr(f"study add-site study {name} {name}/node.pub")
        bfsr("study remove-site study south")
    assert Path("north/policy.toml").exists()


def deployed() -> None:
    bfsr("demo --out demo --seed 1 --force")
    assert summary_of("demo")["seed"] == 1
    bfsr(f"fit north.csv {ONE_FIT} --policy policy.toml --out local")
    bfsr(f"rehearse north.csv {ONE_FIT} --policy policy.toml --out rehearsal")
    assert summary_of("rehearsal")["formula"] == summary_of("local")["formula"]

    program = shutil.which("bfsr", path=Path(sys.executable).parent)
    with contextlib.ExitStack() as stack:

        def start(*words: str) -> subprocess.Popen:
            log = stack.enter_context(Path(f"{words[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen([program, *words], stdout=log))
            stack.callback(process.terminate)
            return process

        server = start("study", "serve", "study")
        while "Serving" not in Path("study.log").read_text():
            assert server.poll() is None
            time.sleep(0.5)
        start("site", "start", "north")
        bfsr(f"study fit study {ONE_FIT} --patience 300 --out deployed")
        assert summary_of("deployed")["formula"] == summary_of("local")["formula"]
        shutil.copyfile("west.csv", "north.csv")
        bfsr("study update study deployed --patience 300 --out deployed-later")
        assert len(summary_of("deployed-later")["batches"]) == 2


if __name__ == "__main__":
    everything = "--all" in sys.argv
    for part in (functions, settings, estimators, commands, set_up_study, *[deployed] * everything):
        part()
        print(f"{part.__name__}: done")
