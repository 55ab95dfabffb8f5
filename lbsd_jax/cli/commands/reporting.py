"""The command that compares runs."""

from lbsd_jax.cli.parsing import ANY_NUMBER, Command, Flag, Values


def _report(words: list[str], values: Values) -> None:
    """Writes one HTML page about runs or studies, with tables and figures beside it.

    lbsd report W... --out=DIR
    """
    from lbsd_jax.training.comparing.page import write_report

    pairs = [argument.rpartition("=") for argument in values.pop("name")]
    write_report(words, names={row: title for row, _, title in pairs}, **values)


COMMANDS = {
    "report": Command(
        _report,
        {
            "out": Flag(str, "report", "The report's folder."),
            "baseline": Flag(str, None, "The row to compare with; by default the study's."),
            "name": Flag(str, (), "ROW=NAME: what to call a row, as in your paper.", repeats=True),
            "by": Flag(str, (), "A column to break the scores down by.", repeats=True),
            "embed_images": Flag(bool, False, "Show your own photographs, which may be private."),
            "images": Flag(
                str, None, "The photographs' folder, if moved or never extracted.", once=True
            ),
        },
        positional=ANY_NUMBER,
    ),
}
