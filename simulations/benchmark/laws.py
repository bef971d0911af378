"""Known laws with 1% noise, an irrelevant input, and sites that see different input ranges."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import Node

NOISE = 0.01  # of the outcome's standard deviation
SITE_ROWS = (300, 200, 100)
IRRELEVANT = "unrelated"


@dataclass(frozen=True)
class Law:
    text: str
    ranges: dict[str, tuple[float, float]]
    flags: tuple[str, ...] = ()  # the inputs that are 0 or 1

    @property
    def tree(self) -> Node:
        return parse(self.text, list(self.ranges).index)

    def rows(
        self, count: int, rng: np.random.Generator, starts: list[float] | None = None
    ) -> pd.DataFrame:
        """Exact rows over the whole ranges, or over 60% of each from its share in `starts`."""
        low, high = np.array(list(self.ranges.values()), float).T
        share = rng.random((count, len(low)))
        x = low + (high - low) * (share if starts is None else 0.6 * share + starts)
        x = np.where([name in self.flags for name in self.ranges], x.round(), x)
        table = pd.DataFrame(x, columns=list(self.ranges))
        table[IRRELEVANT] = rng.uniform(1, 10, count)
        return table.assign(target=evaluate(self.tree, x.T))

    def sites(self, seed: int) -> dict[str, pd.DataFrame]:
        rng = np.random.default_rng(seed)
        starts = np.array([rng.permutation([0.0, 0.2, 0.4]) for _ in self.ranges]).T
        tables = [self.rows(n, rng, list(s)) for n, s in zip(SITE_ROWS, starts, strict=True)]
        noise = NOISE * pd.concat(tables)["target"].std()
        for table in tables:
            table["target"] += rng.normal(0, noise, len(table))
        return {f"site-{i + 1}": table for i, table in enumerate(tables)}


def _law(text: str, **ranges: tuple[float, float]) -> Law:
    return Law(text, ranges)


# The method's defaults were chosen with these in view.
DEVELOPMENT = {
    "gravitation": _law("6.674e-11*m1*m2/r**2", m1=(1e3, 1e4), m2=(10, 100), r=(2, 10)),
    "kinetic energy": _law("m*v**2/2", m=(1, 10), v=(-20, 20)),
    "pendulum": _law("6.2832*sqrt(l/g)", l=(0.2, 3), g=(1.6, 25)),
    "Kepler's third law": _law("sqrt(a**3/M)", a=(0.4, 30), M=(0.5, 3)),
    "Stefan-Boltzmann": _law("5.67e-8*A*T**4", A=(0.5, 3), T=(250, 1200)),
    "thin lens": _law("u*v/(u + v)", u=(5, 60), v=(5, 60)),
    "projectile range": _law("v**2*sin(2*angle)/9.81", v=(5, 40), angle=(0.1, 1.4)),
    "free fall": _law("h + v*t - 4.905*t**2", h=(10, 100), v=(-10, 20), t=(0, 4)),
    "impedance": _law("sqrt(R**2 + X**2)", R=(10, 100), X=(-80, 80)),
    "time dilation": _law("t/sqrt(1 - beta**2)", t=(1, 5), beta=(0, 0.85)),
    "capacitor charging": _law("V*(1 - exp(-t/tau))", V=(3, 12), t=(0.1, 5), tau=(0.5, 3)),
    "Doppler shift": _law("f*343/(343 - v)", f=(200, 900), v=(-100, 150)),
    "ideal gas": _law("8.314*n*T/V", n=(0.5, 5), T=(250, 450), V=(0.01, 0.1)),
    "Arrhenius": _law("2e7*exp(-6000/T)", T=(290, 400)),
    "Michaelis-Menten": _law("12*E*S/(2.5 + S)", E=(0.5, 3), S=(0.1, 20)),
    "Nernst": _law(
        "0.08617*T*log(outside/inside)", T=(275, 320), outside=(2, 150), inside=(5, 140)
    ),
    "Henderson-Hasselbalch": _law("7.623 + 0.4343*log(HCO3/pCO2)", HCO3=(10, 40), pCO2=(20, 80)),
    "Gibbs energy": _law("H - T*S", H=(-100, 100), T=(250, 600), S=(-0.2, 0.2)),
    "van der Waals": _law("0.08314*T/(V - 0.043) - 3.64/V**2", T=(310, 500), V=(0.15, 1)),
    "body mass index": _law("weight/height**2", weight=(45, 130), height=(1.45, 2.0)),
    "Du Bois surface area": _law("0.007184*w**0.425*h**0.725", w=(10, 130), h=(80, 200)),
    "Cockcroft-Gault": _law(
        "(140 - age)*w/(72*creatinine)", age=(20, 90), w=(45, 120), creatinine=(0.6, 3)
    ),
    "Bazett": _law("QT/sqrt(RR)", QT=(320, 480), RR=(0.5, 1.4)),
    "Friedewald": _law("TC - HDL - TG/5", TC=(130, 300), HDL=(30, 90), TG=(50, 380)),
    "Hill": _law("100*p**2.7/(7178 + p**2.7)", p=(5, 100)),
    "drug elimination": _law("dose/V*exp(-0.17*t)", dose=(100, 600), V=(20, 60), t=(0, 18)),
    "Poiseuille": _law("0.3927*P*r**4/(eta*L)", P=(10, 100), r=(1, 3), eta=(2, 5), L=(10, 40)),
    "logistic growth": _law("K/(1 + 40*exp(-0.6*t))", K=(50, 200), t=(0, 14)),
    "Coulomb": _law("8.99*q1*q2/r**2", q1=(-5, 5), q2=(1, 5), r=(1, 4)),
    "escape velocity": _law("sqrt(2*M/r)", M=(1, 20), r=(1, 8)),
    "Snell": _law("n1*sin(angle)/n2", n1=(1, 1.6), n2=(1.2, 2.4), angle=(0, 1.5)),
    "Bernoulli": _law(
        "p + rho*v**2/2 + 9.81*rho*h", p=(10, 100), rho=(0.7, 1.5), v=(0, 10), h=(0, 6)
    ),
    "rocket equation": _law("u*log(1 + fuel/dry)", u=(2, 4.5), fuel=(5, 90), dry=(2, 12)),
    "normal density": _law("exp(-x**2/(2*s**2))/(2.5066*s)", x=(-3, 3), s=(1, 3)),
    "Planck occupancy": _law("1/(exp(E/T) - 1)", E=(1, 4), T=(1, 4)),
    "Lennard-Jones": _law("4*e*(r**-12 - r**-6)", e=(1, 3), r=(0.98, 2)),
    "Langmuir": _law("K*p/(1 + K*p)", K=(0.2, 3), p=(0.1, 5)),
    "Antoine": _law("8.07 - 1730/(233 + T)", T=(1, 100)),
    "competitive inhibition": _law("9*S/(S + 2 + 4*I)", S=(0.5, 20), I=(0, 4)),
    "Debye-Hueckel": _law("-0.509*z**2*sqrt(I)/(1 + 1.5*sqrt(I))", z=(1, 3), I=(0.005, 0.5)),
    "MDRD": _law("175*creatinine**-1.154*age**-0.203", creatinine=(0.6, 4), age=(18, 90)),
    "alveolar gas": _law("FiO2*(P - 47) - pCO2/0.8", FiO2=(0.21, 1), P=(500, 780), pCO2=(20, 80)),
    "Fick": _law("VO2/(Ca - Cv)", VO2=(150, 400), Ca=(180, 220), Cv=(100, 150)),
    "Carnot": _law("Q*(1 - Tc/Th)", Q=(10, 100), Tc=(250, 320), Th=(400, 900)),
}
# These played no part in choosing them.
FRESH = {
    "spring energy": _law("k*x**2/2", k=(20, 400), x=(-0.3, 0.3)),
    "LC resonance": _law("1/(6.2832*sqrt(L*C))", L=(0.01, 0.2), C=(1e-6, 2e-5)),
    "drag": _law("0.24*rho*A*v**2", rho=(0.9, 1.3), A=(0.3, 2.5), v=(3, 40)),
    "Torricelli": _law("A*sqrt(19.62*h)", A=(0.01, 0.1), h=(0.2, 8)),
    "Compton shift": _law("l + 2.426*(1 - cos(angle))", l=(1, 6), angle=(0.1, 3)),
    "Malus": _law("I*cos(angle)**2", I=(5, 50), angle=(0, 1.5)),
    "Newton's cooling": _law("room + 60*exp(-0.08*t)", room=(5, 30), t=(0, 45)),
    "velocity addition": _law("(u + v)/(1 + u*v)", u=(0.05, 0.9), v=(0.05, 0.9)),
    "Wien": _law("2898/T", T=(800, 9000)),
    "barometric": _law("101.3*exp(-0.0342*h/T)", h=(0, 9000), T=(230, 310)),
    "Beer-Lambert": _law("I*exp(-0.9*c*l)", I=(20, 100), c=(0.1, 1.5), l=(0.5, 2)),
    "Graham": _law("r*sqrt(M1/M2)", r=(1, 5), M1=(2, 40), M2=(4, 130)),
    "second-order decay": _law("A/(1 + 0.3*A*t)", A=(0.5, 4), t=(0, 10)),
    "Freundlich": _law("1.8*m*c**0.42", m=(1, 6), c=(0.5, 60)),
    "Stokes-Einstein": _law("0.00073*T/(eta*r)", T=(275, 360), eta=(0.3, 2), r=(1, 8)),
    "Kohlrausch": _law("L - 89*sqrt(c)", L=(110, 150), c=(0.001, 0.1)),
    "Kleiber": _law("70*mass**0.75", mass=(0.5, 400)),
    "mean arterial pressure": _law("sys/3 + 2*dia/3", sys=(90, 180), dia=(50, 110)),
    "HOMA-IR": _law("glucose*insulin/22.5", glucose=(3.5, 12), insulin=(2, 30)),
    "FIB-4": _law(
        "age*AST/(platelets*sqrt(ALT))",
        age=(25, 80),
        AST=(15, 120),
        platelets=(90, 400),
        ALT=(12, 130),
    ),
    "Fridericia": _law("QT/RR**(1/3)", QT=(320, 480), RR=(0.5, 1.4)),
    "oxygen content": _law("1.34*Hb*sat + 0.003*pO2", Hb=(7, 17), sat=(0.7, 1), pO2=(40, 500)),
    "Emax": _law("E0 + 40*dose/(15 + dose)", E0=(5, 25), dose=(0, 100)),
    "Gompertz growth": _law("K*exp(-4*exp(-0.25*t))", K=(20, 90), t=(0, 22)),
}
LAWS = DEVELOPMENT | FRESH


def _grouped(text: str, **ranges: tuple[float, float]) -> Law:
    return Law(text, ranges | {"group": (0, 1)}, flags=("group",))


# These are reported one by one, and are no part of the count.
HARD = {
    "CKD-EPI 2021": Law(
        "142*min(creatinine/(0.9 - 0.2*female), 1)**(0.061*female - 0.302)"
        "*max(creatinine/(0.9 - 0.2*female), 1)**-1.2*0.9938**age*(1 + 0.012*female)",
        {"creatinine": (0.4, 2.5), "age": (18, 90), "female": (0, 1)},
        flags=("female",),
    ),
    "sine of nine periods": _law("3*sin(5.655*t + 0.7)", t=(0, 10)),
    "CKD-EPI cystatin C": _grouped(
        "133*min(c/0.8, 1)**-0.499*max(c/0.8, 1)**-1.328*0.996**age*(1 - 0.068*group)",
        c=(0.4, 3),
        age=(18, 90),
    ),
    "Emax by group": _grouped("40*dose/(15 - 7*group + dose)", dose=(0, 100)),
    "allometry by group": _grouped("(70 - 12*group)*mass**(0.75 - 0.08*group)", mass=(5, 120)),
    "Hill by group": _grouped("100/(1 + ((27 - 8*group)/p)**(2.7 - 0.3*group))", p=(5, 100)),
    "Gompertz by group": _grouped("(80 - 10*group)*exp(-4*exp(-(0.25 + 0.06*group)*t))", t=(0, 22)),
}
