import pytest

from tests.support.stack import Stack


@pytest.fixture(scope="package")
def running_stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"))
    try:
        stack.start()
        yield stack
    finally:
        stack.stop()


@pytest.fixture
def stack(running_stack):
    running_stack.reset()
    return running_stack
