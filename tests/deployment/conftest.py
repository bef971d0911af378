import pytest

from tests.deployment.machine import Machine


@pytest.fixture
def machine(tmp_path):
    yield (machine := Machine(tmp_path))
    machine.kill()
