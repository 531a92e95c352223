"""The threads that load kernels and check constants."""

import functools

import pytest

from prejit.runtime.io import threads


@pytest.fixture(params=[1, 4], autouse=True)
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: request.param)


@pytest.mark.parametrize("count", [0, 1, 50])
def test_each_task_runs_once(count):
    done = []
    threads.run_all([functools.partial(done.append, number) for number in range(count)])
    assert sorted(done) == list(range(count))


@pytest.mark.parametrize("failing", [0, 9])
def test_an_error_on_any_thread_reaches_the_caller(failing):
    tasks = [functools.partial(divmod, 1, number - failing) for number in range(10)]
    with pytest.raises(ZeroDivisionError):
        threads.run_all(tasks)
