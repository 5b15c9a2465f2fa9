"""autotune fetch: search the SuiteSparse index, download matrices, and write suite files."""

import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from autotune import folders
from autotune.errors import DataError, LimitError, ToolError, suggestion
from autotune.storage import sources, suitesparse
from autotune.storage.suitesparse import Listing

Bounds = tuple[float, float]

_MOST_DOWNLOADS_UNASKED = 100


class _Range(click.ParamType):
    name = "min:max"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Bounds:
        low, colon, high = value.partition(":")
        try:
            bounds = (float(low or 0), float((high if colon else low) or math.inf))
        except ValueError:
            bounds = (math.nan, math.nan)
        if not bounds[0] <= bounds[1]:
            self.fail(f'"{value}" is no range. Write it like 1e4:1e6, 1e4: or :1e6.', param, ctx)
        return bounds


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--group", "groups", metavar="GROUP", multiple=True, help="Only this group. Repeatable.")
@click.option("--kind", metavar="TEXT", help='Only kinds that contain this text, such as "graph".')
@click.option("--rows", type=_Range(), default=":", help="Only this many rows, such as 1e3:1e5.")
@click.option("--columns", type=_Range(), default=":", help="Only this many columns.")
@click.option("--entries", type=_Range(), default=":", help="Only this many stored entries.")
@click.option("--limit", type=click.IntRange(min=1), help="Only the first so many matches.")
@click.option("--list", "list_only", is_flag=True, help="List the matches, and download nothing.")
@click.option(
    "--suite",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the matches to this suite file, and download nothing.",
)
@click.option("--refresh", is_flag=True, help="Download the index again first.")
def fetch(
    names: tuple[str, ...],
    groups: tuple[str, ...],
    kind: str | None,
    rows: Bounds,
    columns: Bounds,
    entries: Bounds,
    limit: int | None,
    list_only: bool,
    suite: Path | None,
    refresh: bool,
) -> None:
    """Search the SuiteSparse index and download matrices.

    NAME is a name, Group/Name, a pattern such as 'bcsstk*', or a suite. AUTOTUNE_MIRROR names a URL or
    a folder to use instead of the collection's site.
    """
    index = suitesparse.index(refresh)
    named = dict.fromkeys(listing for name in names for listing in _named(name, index)) if names else index
    wanted_groups = _known_groups(groups, index)
    matches = [
        listing
        for listing in named
        if listing.group.lower() in wanted_groups
        and (kind or "").lower() in listing.kind.lower()
        and rows[0] <= listing.rows <= rows[1]
        and columns[0] <= listing.columns <= columns[1]
        and entries[0] <= listing.entries <= entries[1]
    ]
    if not matches:
        raise DataError("No matrix matches. Widen the search, or see them all: autotune fetch --list")
    chosen = matches[:limit]
    if not (list_only or suite or limit) and len(chosen) > _MOST_DOWNLOADS_UNASKED:
        raise DataError(
            f"{len(chosen):,} matrices match. See them with --list, narrow the search, "
            f"or download them all with --limit {len(chosen)}."
        )
    _print_table(chosen)
    if suite:
        folders.write_outputs({suite: "".join(f"{listing.reference}\n" for listing in chosen)})
        click.echo(f"Wrote {suite}. Use it with: autotune run spmm {suite}", err=True)
    elif not list_only:
        _download(chosen)


def _named(name: str, index: tuple[Listing, ...]) -> list[Listing]:
    if set(name) & set("*?["):
        return [
            listing
            for listing in index
            if fnmatchcase((listing.reference if "/" in name else listing.name).lower(), name.lower())
        ]
    by_reference = {listing.reference: listing for listing in index}
    found = [by_reference[s.reference] for s in sources.resolve(name) if s.reference in by_reference]
    if not found:
        raise DataError(f'"{name}" names no matrix of the SuiteSparse index, so there is nothing to fetch.')
    return found


def _known_groups(groups: tuple[str, ...], index: tuple[Listing, ...]) -> set[str]:
    known = {listing.group.lower(): listing.group for listing in index}
    for group in groups:
        if group.lower() not in known:
            raise DataError(f'The collection has no group "{group}". {suggestion(group, known.values())}')
    return {group.lower() for group in groups} or set(known)


def _print_table(listings: list[Listing]) -> None:
    width = max(len(listing.reference) for listing in listings)
    click.echo(f"{'matrix':<{width}} {'rows':>12} {'columns':>12} {'entries':>14}  kind")
    for m in listings:
        click.echo(f"{m.reference:<{width}} {m.rows:>12,} {m.columns:>12,} {m.entries:>14,}  {m.kind}")


def _download(listings: list[Listing]) -> None:
    failures = []
    for number, listing in enumerate(listings, start=1):
        try:
            path = suitesparse.obtain(listing.group, listing.name)
        except (ToolError, LimitError) as error:
            failures.append(f"{listing.reference}: {error}")
        else:
            click.echo(f"[{number}/{len(listings)}] {listing.reference} is at {path}", err=True)
    if failures:
        raise click.ClickException("\n".join(failures))
