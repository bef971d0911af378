import pytest

from bfsr_flower import BFSRError
from bfsr_flower.setting_texts import column_names, parse_assignments, setting_text
from bfsr_flower.study.plan import make_config


def test_paper_method_has_the_papers_budget():
    search = make_config(method="paper").search
    assert (search.population, search.generations, search.fusion) == (100, 100, "fedavg")
    assert search.ops == ("add", "div", "exp", "log", "mul", "pow", "sin", "sub")


def test_text_and_python_values_give_one_config():
    texts = ["search.operators=[+, *, ln]", "search.generations = 3", "search.initial_values=c1=2"]
    typed = {"search.operators": ["+", "*", "ln"], "search.generations": 3}
    assert make_config(parse_assignments(texts)) == make_config(
        typed | {"search.initial_values": {"c1": 2}}
    )


def test_backticks_protect_a_comma_in_a_name():
    assert column_names("age, `weight, kg`,sex") == ("age", "weight, kg", "sex")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("search.generation=3", "Did you mean 'search.generations'"),
        ("search.generations", "KEY=VALUE"),
        ("search.generations=many", "search.generations cannot be 'many'"),
        ("search.population=0", "greater than or equal to 2"),
        ("search.size_penalty=nan", "finite"),
        ("search.operators=+,tan", "'tan' is no operator"),
        ("search.fusion=fedavg", "does not go with the method 'exact'"),
        ("posterior.sampler=gibbs", "'metropolis' or 'laplace'"),
        ("method=papr", "Did you mean 'paper'"),
        ("seed=-1", "seed cannot be"),
    ],
)
def test_bad_setting_is_refused_with_its_cause(setting, cause):
    with pytest.raises(BFSRError, match=cause):
        make_config(parse_assignments([setting]))


def test_reference_levels_are_read_from_text_and_written_back():
    wanted = {"arm": "usual care", "dose: daily": "1:100, low"}
    config = make_config({"data.reference": wanted})
    text = setting_text("data.reference", config.data.reference)
    assert text == "arm:usual care,`dose: daily`:`1:100, low`"
    assert make_config(parse_assignments([f"data.reference={text}"])) == config
    assert make_config({"data.reference": ["arm:0"]}).data.reference == {"arm": "0"}
