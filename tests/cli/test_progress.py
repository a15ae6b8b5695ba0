from cli import progress
from rayjobs.progress import Progress


def test_a_log_line_has_a_colon_only_before_a_note(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0)
    with progress.progress_bar() as show:
        show(Progress("Starting", 0, None))
        show(Progress("Counting", 1, 4, "1 done"))
    assert capsys.readouterr().err.splitlines() == ["Starting", "Counting 25%: 1 done"]
