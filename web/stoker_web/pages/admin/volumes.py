"""The cluster's named volumes."""

from stoker_web import widgets
from stoker_web.table import Column, Row, Table
from stoker_web.view import View


async def volumes(view: View) -> None:
    named = view.session.brief.volumes
    if not named:
        advice = "An admin names them under [[volumes]] in stoker.toml. A job can also mount a folder or a bucket:"
        example = "sbatch --volume s3://BUCKET/PATH:/data job.sh"
        widgets.empty("No volumes for you yet", advice, icon="storage", command=example)
        return
    rows = (
        Row(
            each.name,
            (each.name, each.uri, "Read only" if each.read_only else "Writable", ", ".join(each.users) or "Everyone"),
        )
        for each in named
    )
    Table("Volumes", ("Volume", "Where it is", "Access", Column("Who may mount it", is_minor=True)), rows)
    with widgets.text("p", "A job mounts one in the form's Volumes field, or as in ").classes("muted"):
        widgets.text("code", f"sbatch --volume {named[0].name}:/data")
