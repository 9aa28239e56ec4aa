import pytest

from retroq.io.read import read


@pytest.fixture
def load(tmp_path):
    """Read text or bytes as a file."""

    def load(content, name="data.csv", gamma=0.9, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, gamma=gamma, **options)

    return load


@pytest.fixture(scope="session")
def rows():
    """A log's rows in its own labels: state, action, reward, next state and how the row ends."""

    def rows(log):
        columns = zip(
            log.state, log.action, log.reward, log.next_state, log.terminated, log.last, strict=True
        )
        return [
            (log.states[s], log.actions[a], r, None, "end")
            if ended
            else (log.states[s], log.actions[a], r, log.states[n], "cut" if last else "")
            for s, a, r, n, ended, last in columns
        ]

    return rows
