"""Options that several commands take, and what the shell completes them with. Completion never uses the network."""

import click
from click.shell_completion import CompletionItem


class WithScriptArguments(click.Command):
    """What follows `--` is the script's. Click alone would take the first such word for the job file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["arguments"] = args[end + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGUMENTS]"]


def complete_path(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """For a path or a URL, which `click.Path` would try to open."""
    return [CompletionItem(typed, type="file")]


def complete_job_id(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from mslaunch.launcher.base.home import remembered

    return [job_id for job_id in remembered() if job_id.startswith(typed)]


def complete_backend(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from mslaunch.launcher.backends import BACKENDS

    return [name for name in BACKENDS if name.startswith(typed)]


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")
job_file = click.argument("job_file", type=click.Path(), default="job.yaml")
backend = click.option(
    "--backend", metavar="NAME", shell_complete=complete_backend, help="Use this back end, whatever the file says."
)
settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a key of the file. Repeatable."
)
job_id = click.argument("job_id", metavar="ID", shell_complete=complete_job_id)
records = click.option("--records", metavar="URL", help="Look in these records, such as s3://runs/.mslaunch.")
