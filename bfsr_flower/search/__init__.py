"""One evolutionary loop, and a folder for each method. `method.Method` says what one owns."""

from .exact.method import Exact
from .method import Method
from .multi_objective.method import MultiObjective
from .paper.mean_shift import MeanShift
from .paper.method import Paper

# By their names in the setting `method`.
METHODS: dict[str, Method] = {
    method.name: method for method in (Exact(), Paper(), MeanShift(), MultiObjective())
}
DEFAULT_METHOD = Exact.name
