"""SI units of the Feynman laws' variables, in Pint's spelling. Angles and counts have none."""

from bfsr_flower.errors import BFSRError

_NONE = "dimensionless"
_INPUTS = {
    _NONE: "Z_1 Z_2 alpha beta chi delta g_ gamma k_f mu n sigma theta theta1 theta2",
    "m": "d d1 d2 r r1 r2 x x1 x2 x3 y y1 y2 y3 z z1 z2",
    "m**2": "A",
    "m**3": "V V1 V2",
    "1/m": "k",
    "1/m**3": "n_0 n_rho",
    "s": "t",
    "1/s": "H_G omega omega_0",
    "m/s": "c u v w",
    "m/s**2": "a g",
    "kg": "m m1 m2 m_0",
    "kg/m**3": "rho",
    "kg*m/s": "p",
    "s/kg": "mob mu_drift",
    "m**3/kg/s**2": "G",
    "N": "F Nn",
    "N/m": "k_spring",
    "Pa": "Y pr",
    "J": "E_n U",
    "J*m": "k_G",
    "J*s": "Jz L h hbar",
    "J/K": "kb",
    "K": "T T1 T2",
    "W": "Pwr",
    "W/m**2": "I1 I2 I_0 Int_0",
    "W/m/K": "kappa",
    "A": "I",
    "A/m": "M",
    "A*m**2": "mom",
    "C": "q q1 q2",
    "C*m": "p_d",
    "C/m**2": "sigma_den",
    "C/m**3": "rho_c_0",
    "V": "Volt",
    "V/m": "Ef",
    "F": "C",
    "F/m": "epsilon",
    "T": "B Bx By Bz H",
    "T*m": "A_vec",
}
# Where a name stands for another quantity than it usually does.
_POLARISATION = {"n": "1/m**3", "alpha": "m**3"}
_EXCEPTIONS = {"II_11_27": _POLARISATION, "II_11_28": _POLARISATION, "III_14_14": {"I_0": "A"}}
_OUTCOMES = {
    _NONE: "I_6_2 I_6_2a I_6_2b II_11_28 II_36_38 III_4_32 III_8_54 III_9_52 III_17_37 test_6",
    "m": "I_8_14 I_15_3x I_18_4 I_27_6 I_29_16 I_38_12 I_50_26 II_11_3 test_3",
    "m**2": "I_11_19 test_1 test_20",
    "1/m": "I_29_4 II_24_17 III_15_27 test_2",
    "1/m**3": "I_40_1 II_35_18",
    "s": "I_15_3t test_5",
    "1/s": "I_34_1 I_34_8 I_34_14 II_34_11 III_7_38 test_7 test_15",
    "m/s": "I_16_6 I_43_16 I_47_23 III_13_18 test_4",
    "m**2/s": "I_43_31",
    "kg": "I_10_7 III_15_14",
    "kg/m**3": "test_18",
    "kg*m/s": "I_15_10",
    "N": "I_9_18 I_12_1 I_12_2 I_12_5 I_12_11 II_38_3 test_12",
    "N*m": "I_18_12",
    "Pa": "I_39_22 II_38_14 test_19",
    "J": """I_13_4 I_13_12 I_14_3 I_14_4 I_24_6 I_34_27 I_39_1 I_39_11 I_44_4 I_48_2 II_8_7 II_15_4
        II_15_5 II_34_29b II_37_1 III_4_33 III_10_19 III_15_12 III_19_51 test_8 test_16 test_17""",
    "J*s": "I_18_14 III_12_43",
    "J/m**2": "I_41_16",
    "J/m**3": "II_8_31 II_27_18",
    "W": "I_32_5 I_32_17 II_2_42 test_9",
    "W/m**2": "I_30_3 I_37_4 II_3_24 II_27_16 test_11",
    "W/m/K": "I_43_43",
    "A": "II_34_2a III_14_14",
    "A/m": "II_35_21",
    "A/m**2": "II_13_34 III_21_20",
    "A*m**2": "II_34_2 II_34_29a",
    "C/m**2": "II_11_20 II_11_27",
    "C/m**3": "II_13_23",
    "V": "I_25_13 II_4_23 II_6_11 II_21_32 test_13 test_14",
    "V/m": "I_12_4 II_6_15a II_6_15b II_10_9",
    "T": "II_13_17",
}


def _unit(name: str, names_by_unit: dict[str, str]) -> str:
    for unit, names in names_by_unit.items():
        if name in names.split():
            return unit
    raise BFSRError(f"The benchmark knows no unit for {name!r}. Leave bfsr_units out of --methods.")


def of_input(law: str, variable: str) -> str:
    return _EXCEPTIONS.get(law, {}).get(variable) or _unit(variable, _INPUTS)


def of_outcome(law: str) -> str:
    return _unit(law, _OUTCOMES)
