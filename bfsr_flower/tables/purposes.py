"""What a column seems to be for, by its name and then by its values."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .cells import Cells
from .names import words_of
from .reading import Table

# The patterns are of names in lower case, without accents, and with spaces between words.
_PATIENTS = (
    "patient(en)?|pat|subject|subj|participant|person|pa[cz]iente|pacjenta?|proband(en)?|sujet"
)
_FILES = f"{_PATIENTS}|dossier|historia|cartella"
_OWNERS = (
    f"{_FILES}|record|case|row|sample|study|visit|hospital|nhs|encounter|chart|account|passport"
    "|insurance|policy|serial|accession|versicherten|versicherungs"
)
_NUMBER = "id|no|nr|num|number|nummer|numero"
_IDENTIFIER = re.compile(
    rf"(.* )?(id|identifier|identifiant|identificador|identificativo|mrn|uuid|guid|ssn)|id .*"
    rf"|({_OWNERS}) ?({_NUMBER})|({_NUMBER})( d[eiu]l?)? ({_FILES})|({_PATIENTS}) ?code"
    r"|fall(nr|nummer)|pid|ptid|u?subjid|patient|subject|participant|unnamed \d+"
    r"|(.* )?(date|dob)|date .*|((first|last|full|family|given|patient) ?)?name|surname|initials"
    r"|(.* )?(zip ?code|post(al)? ?code|plz|postleitzahl|code postal|codigo postal)"
)
# These count only over long numbers: `cpf` is also a cough's peak flow, and `cell no` a count.
_TELEPHONE_OR_REGISTER = re.compile(
    r"(.* )?((tele|cell|home|work|mobile?)?(ph|f)o+n[eou]?|mobiltelefon|tel|tlf|(tele)?fax|mobile?"
    r"|movil|celular|cellulare|portable|handy|gsm|telemovel|puhelin|ruf|contact|телефон|电话|電話"
    r"|手机|전화|social security|bsn|pesel|dni|nif|cpf|nir|ipp|ahv|svnr|kvnr|iban|cpr|nhs)"
    rf"(s|\d|{_NUMBER}|番号|号码?|번호)?( .*)?"
)
_PERSONAL = re.compile(
    r"(.* )?((re|be|an|op)m[ae]rk(ung|ing)?(en)?|remarque|[ck]omm?ent(ar|aire|ario|o|i)?|note"
    r"|nota|notiz(en)?|observacion(es)?|free ?text|freitext|uwagi|备注|備考|next of kin|contact"
    r"|e ?mail|courriel|correo|add?resse?|anschrift|direccion|indirizzo)s?( .*)?"
    r"|(vor|nach|familien)name|(pre)?nom|nombre|apellidos?|(cog|sobre)?nome|(voor|achter)?naam"
    r"|姓名|氏名|фио|фамилия"
)
_MEASURE = re.compile(
    r"(.* )?(counts?|reads|copies|cells|total|size|length|mass|volume|load|population|cost|price"
    r"|amount|revenue|income|gdp|\w*time\w*|days?|seconds|freq\w*|[kmg]?hz|bp|bytes|per)( .*)?"
)
_PATIENT = re.compile(
    rf"(.* )?({_PATIENTS})( ?({_NUMBER}|identifier|code))?|(record |study )?id"
    rf"|({_NUMBER}) ({_PATIENTS})|mrn|pid|ptid|u?subjid"
)
_TIME = re.compile(
    r"(.* )?(\w*time|days|weeks|months|years|duration|follow ?up|fu|surv\w*|tte|os|[pdre]fs)( .*)?"
)
_EVENT = re.compile(
    r"(.* )?(event|dea(d|th)|died|deceased|cens(or\w*)?|cnsr|relapsed?)( .*)?"
    r"|((vital|surv\w*|os|[pdre]fs|fu|follow ?up|graft|patient) ?)?(f?stat(us)?|failure)"
)
_ENTRY = re.compile(r"(.* )?(t?start|entry|enter|begin|from|t ?0|time ?1)( .*)?")
_EXIT = re.compile(r"(.* )?(t?stop|exit|end|to|t ?1|time ?2)( .*)?")
_ANY_ID = re.compile(r"(record |study )?id")
_ROW_NUMBER = re.compile(
    r"((lfd|laufende|serial|s|sl|sr|seq|line|row|obs|running) ?)?(no|nr|nro|num|number|nummer)"
    r"|numero|row|line|obs|observation|index|idx|seq|sequence|lp|zeile|rownames?|序号|番号|번호"
)
_ORDERED = re.compile(r"(.* )?(\w*time|t|x|age|dose|level|day|week|month|year|hour)s?( .*)?")
_FEWEST_NUMBERED, _FEWEST_SORTED = 5, 12  # rows, of which fewer may well be in order by chance
_REPEATED = 0.1  # the share of rows that must be later visits, so that a stray double is none
_DIALLED = r"[+0](?:[-/ ()]*[0-9]){7,15}"  # no measurement is written with that start
_WITH_MANY_DIGITS = r".*[0-9](?:[-/. ()]*[0-9]){5}.*"
_FEWEST_TO_JUDGE = 10  # distinct values, for a column to be judged by their look
_SERIAL_DIGITS, _LONG_DIGITS, _MOST_DIGITS = 6, 9, 15
_NEARLY_ALL = 0.9
_MISFIT = 0.1  # one less the correlation with a bell's quantiles, beyond which values are in clumps
_CLEARLY = 2  # times as far from a bell as from an even spread


def _plain(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name.replace("#", " no"))
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced))
    return words_of(unicodedata.normalize("NFC", letters))


def is_named_as_personal(name: str) -> bool:
    """Whether the name promises remarks, names or identifiers."""
    return bool(_IDENTIFIER.fullmatch(words := _plain(name)) or _PERSONAL.fullmatch(words))


def is_identifier(name: str, cells: Cells) -> bool:
    """Distinct numbers alone prove nothing: they may be days, or doses."""
    if cells.flags is not None:
        return False
    if cells.share(_DIALLED) > _NEARLY_ALL:
        return True
    is_named = bool(_IDENTIFIER.fullmatch(words := _plain(name)))
    is_named_if_long = bool(_TELEPHONE_OR_REGISTER.fullmatch(words))
    if "." not in cells.marks:
        is_long = not cells.marks and cells.share(_WITH_MANY_DIGITS, native=True) > 0.5
        return is_named or (is_named_if_long and is_long)
    values = cells.numbers(".")
    if ((values := values[np.isfinite(values)]) % 1).any():
        return False
    if is_named or (is_named_if_long and values.max(initial=0) >= 10 ** (_SERIAL_DIGITS - 1)):
        return True
    return not _MEASURE.fullmatch(words) and _look_assigned(np.unique(values))


def _look_assigned(values: Array) -> bool:
    """Whether these distinct whole numbers are serial ones, or long ones of one length.

    Large measurements are rounded, or span powers of ten, or gather in a bell around their mean.
    """
    if len(values) < _FEWEST_TO_JUDGE or values[0] < 0:
        return False
    lengths = np.floor(np.log10(np.maximum(values, 1))) + 1
    digits = lengths[len(lengths) // 2]
    if not _SERIAL_DIGITS <= digits <= _MOST_DIGITS or (lengths == digits).mean() < _NEARLY_ALL:
        return False
    values = values[lengths == digits]
    if (np.diff(values) == 1).mean() > _NEARLY_ALL:
        return True
    if digits < _LONG_DIGITS or (values % 10 == 0).mean() > 0.5:
        return False
    even = (np.arange(len(values)) + 0.5) / len(values)
    normal = scipy.special.ndtri(even)
    bell = min(1 - np.corrcoef(normal, own)[0, 1] for own in (values, np.log(values)))
    return bool(bell > min(_MISFIT, _CLEARLY * (1 - np.corrcoef(even, values)[0, 1])))


def is_bookkeeping(table: Table, name: str) -> bool:
    """Whether it is REDCap's own. A form's status is 0, 1 or 2, under a name that may repeat."""
    if name.lower().startswith("redcap_") or name.lower() == "complete?":
        return True
    if not name.lower().endswith("_complete") or table.repeats(name):
        return False
    cells = table.cells(name)
    return cells.distinct <= 3 and {"2"} <= {*cells.levels[0]} <= {"0", "1", "2"}


def _named_as_patients(table: Table) -> Iterator[tuple[str, Cells]]:
    for name in table.columns:
        if not _PATIENT.fullmatch(_plain(name)) or table.repeats(name):
            continue
        if (cells := table.cells(name)).flags is None and cells.distinct > 1:
            yield name, cells


def patient_column(table: Table) -> str:
    """The column that tells patients apart, or empty text. Of several, the one that has fewest."""
    counts = {
        name: cells.distinct
        for name, cells in _named_as_patients(table)
        if is_identifier(name, cells)
        and cells.missing.mean() < 0.5
        # A few words, such as `inpatient` and `outpatient`, are kinds of patient.
        and (cells.distinct >= _FEWEST_TO_JUDGE or cells.share(".*[0-9].*", native=True) == 1)
    }
    return min(counts, key=counts.__getitem__, default="")


def repeats(patients: Cells) -> bool:
    """Whether some patients have several rows."""
    return bool(patients.distinct < (1 - _REPEATED) * (~patients.missing).sum())


def names_patients(name: str, cells: Cells) -> bool:
    """Whether the `patient_column` surely does. An `id` with few values may be a trial's."""
    is_vague = _ANY_ID.fullmatch(_plain(name)) and cells.distinct < _FEWEST_TO_JUDGE
    return not (is_vague or cells.missing.any())


def _numbers(cells: Cells) -> Array:
    """NaN unless the column holds numbers."""
    return cells.numbers(max(cells.marks)) if cells.marks else np.full(len(cells.missing), np.nan)


def is_row_number(name: str, cells: Cells, outcome: Cells, has_rivals: bool) -> bool:
    """A count of the rows may be a day or a dose, unless its name or the file's order says not.

    In a file that is sorted by its outcome it would be the best input of all.
    """
    values = _numbers(cells)
    is_whole = np.isfinite(values).all() and not (values % 1).any()
    if cells.flags is not None or len(values) < _FEWEST_NUMBERED or not is_whole:
        return False
    steps = np.diff(values)
    if _ROW_NUMBER.fullmatch(words := _plain(name)):
        return bool((steps > 0).all() or (np.diff(np.sort(values)) == 1).all())
    if (steps <= 0).any() or np.ptp(steps) or not has_rivals or _ORDERED.fullmatch(words):
        return False
    if outcome.distinct <= _FEWEST_TO_JUDGE:
        codes = outcome.levels[1][~outcome.missing]
        changes = np.count_nonzero(np.diff(codes))
        return bool(len(codes) >= _FEWEST_SORTED and 0 < changes < outcome.distinct)
    # A law of this column rises or falls smoothly, and a sorted sample by uneven steps.
    rises = np.diff(_numbers(outcome)[~outcome.missing])
    is_sorted = len(rises) >= _FEWEST_SORTED and ((rises >= 0).all() or (rises <= 0).all())
    return bool(is_sorted and np.median(np.abs(np.diff(rises))) >= np.median(np.abs(rises)) / 2)


def likely_event(table: Table, target: str) -> str:
    """A column that says whether the target, as a time, ended in an event; or empty text."""
    for name in table.columns if _TIME.fullmatch(words_of(target)) else ():
        is_named = name != target and _EVENT.fullmatch(words_of(name)) and not table.repeats(name)
        if is_named and table.cells(name).distinct <= 3:
            return name
    return ""


def likely_entry(table: Table, target: str, patients: Array | None) -> str:
    """A column of the times at which rows start, where the target has their ends; or empty text.

    Its name says so, or a patient's rows each start where another ends.
    """
    ends = _numbers(table.cells(target))
    later = 0 if patients is None else len(patients) - len(np.unique(patients))
    for name in table.columns:
        is_named = _ENTRY.fullmatch(_plain(name)) and _EXIT.fullmatch(_plain(target))
        if name == target or table.repeats(name) or not (is_named or later):
            continue
        starts = _numbers(table.cells(name))
        if (starts <= ends).mean() < _NEARLY_ALL or not (starts > 0).any():
            continue
        if is_named:
            return name
        assert patients is not None
        joined = np.isin(patients + 1j * starts, patients + 1j * ends) & (starts < ends)
        if joined.sum() > max(later / 2, 2):
            return name
    return ""
