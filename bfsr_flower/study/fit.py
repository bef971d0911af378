"""A new study: the handshake, then a search or a given formula."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..config import AUTO
from ..errors import BFSRError
from ..families.family import Family
from ..families.links import LOG
from ..fitting.finishing import sharpened
from ..fitting.level import with_level
from ..fitting.pooled import undefined
from ..fitting.problem import BLUR, Findings, Problem
from ..fitting.site_effects import with_site_effects
from ..formulas.linear import linear_parts
from ..formulas.parsing import parse
from ..formulas.symbolic import template
from ..formulas.tree import Node, constant_names, parameters
from ..protocol.dialogue import Dialogue, Federation, together
from ..protocol.questions import ROUGH, Describe, Subject
from ..results.records import FamilyRecord, ModelRecord
from ..search import METHODS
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
    held_out_share,
    introduce,
    vet,
)
from .monitor import Monitor, Silent
from .outcome_model import advise, preferred_family
from .plan import Plan
from .plan_checks import check_settings
from .searching import Searching
from .site_noise import Width, settled_noise
from .unseen.folds import run_folds, with_folds

_QUICK = {"sampler": "laplace", "draws": 400}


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
        config = self._config
        agreed = yield from agree(self._plan, self._warnings, self.is_secure)
        met, federation = yield from self._meet(agreed, held_out_share(config))
        whole = self._model(self._prepare(met, federation))
        if not config.validation.folds:
            return (yield from whole)

        def repeat(fold: Fold | None) -> Dialogue[ModelRecord]:
            own = _Repetition(self._plan, federation.family, self.monitor)
            own.is_secure = self.is_secure
            return (yield from own._model(own._prepare(*(yield from own._meet(agreed, fold)))))

        folds = run_folds(repeat, agreed.encoding, agreed.rows, config.validation, config.seed)
        record, outcomes = yield from together(whole, folds)
        return with_folds(record, outcomes, config.validation.by)

    def _meet(
        self, agreed: Agreement, holdout: Holdout | Fold | None
    ) -> Dialogue[tuple[Introductions, Federation]]:
        encoding = replace(agreed.encoding, holdout=holdout)
        met = yield from introduce(
            encoding, agreed.family, Describe(), self._warnings, self.is_secure
        )
        limit = self.method.size_limit(agreed.family, met.schema.rows)
        self._config = self._config.with_size_limit(limit)
        if not isinstance(holdout, Fold):
            self._warnings += vet(self._plan, agreed, met)
        check_can_fit(met, self._warnings)
        return met, (yield from federate(met, self._config))

    def _prepare(self, met: Introductions, federation: Federation) -> Dialogue[Groundwork]:
        text, warnings, config = self._plan.formula, self._warnings, self._config
        problem = Problem(
            federation,
            met.schema,
            config.search,
            config.seed,
            warnings=warnings,
            bounds=config.posterior.bounds,
        )
        problem = _under_policies(problem, met, searching=text is None)
        limiting = [name for name, site in met.sites.items() if site.is_limited]
        if limiting and not self.method.keeps_to_a_limit:
            raise BFSRError(
                f"The method {self.method.name!r} asks about more formulas than the policy of site "
                f"{limiting[0]!r} allows. It needs max_leverage = 1 in every site's policy, and "
                "then patients can be read from the answers. The default method needs no change."
            )
        patients = np.array([site.patients for site in met.sites.values()], float)
        problem = self.method.prepared(problem, patients)
        if config.model.site_intercepts is True:
            warnings += one_class_sites(met.sites, met.family)
            problem = with_site_effects(problem, federation.sites)
        self._introduced = time.perf_counter()
        # Rows of unlike weights, or sites of unlike noise, would pass for heavy tails.
        judges = self.method.chooses_family and not (config.data.weights or config.model.site_noise)
        chooses = judges and text is None and config.model.likelihood == AUTO
        reference, noise = None, dict[str, Width]()
        if text is None:
            searching = Searching(self.method, config, self.monitor, met.sites)
            problem = problem.with_blur(BLUR) if limiting else problem
            problem, findings, reference = yield from searching.run(problem, chooses)
            self._progress = searching.progress
        else:
            problem, findings = yield from self._fit(problem, self._given(problem, text), limiting)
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

    def _given(self, problem: Problem, text: str) -> Node:
        """The predictor of the user's formula."""
        family, rows = problem.family, problem.schema.rows
        tree = family.link.predictor(parse(text, problem.schema.column))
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
        self, problem: Problem, tree: Node, limiting: Sequence[str]
    ) -> Dialogue[tuple[Problem, Findings]]:
        """The `limiting` sites would refuse exact sums at many constants, or over small folds."""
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

    def __init__(self, plan: Plan, family: Family, monitor: Monitor) -> None:
        """Its risks are by the horizon of the whole study's `family`, if that has one."""
        config, horizon = plan.config, FamilyRecord.of(family).details.get("horizon")
        changes = {
            "posterior": config.posterior.model_copy(update=_QUICK),
            "model": config.model.model_copy(update={"horizon": horizon}),
        }
        super().__init__(replace(plan, config=config.model_copy(update=changes)), Silent(monitor))


def _under_policies(problem: Problem, met: Introductions, searching: bool) -> Problem:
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
