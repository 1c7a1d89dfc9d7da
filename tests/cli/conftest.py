import json
from typing import NamedTuple

import pytest

from softcann.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """The output without its line breaks and padding."""
        return " ".join(self.out.split())


@pytest.fixture
def softcann(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder, 80 columns wide, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main([str(each) for each in arguments])
        result = Result(ending.value.code, *capsys.readouterr())
        assert result.status == status, result
        return result

    return run
