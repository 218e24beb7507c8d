"""MkDocs hooks that bring the READMEs and other pages from outside `docs/` into the site.

Links are written for the files as they lie in the checkout, so the hooks also point them to their places in the site.
"""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
SITE_PATHS = {
    "README.md": "index.md",
    "README.zh-CN.md": "zh/index.md",
    "CHANGELOG.md": "changelog.md",
    "jobs/imagenet/photos/CREDITS.md": "credits.md",
}
CHECKOUT_PATHS = {site: checkout for checkout, site in SITE_PATHS.items()}
RELATIVE_LINK = re.compile(r"\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>[^)]*)\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for checkout, site in SITE_PATHS.items():
        files.append(File.generated(config, site, abs_src_path=str(ROOT / checkout)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    here = page.file.src_uri
    folder_in_checkout = posixpath.dirname(CHECKOUT_PATHS.get(here, f"docs/{here}"))

    def in_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(folder_in_checkout, link["path"]))
        if target not in SITE_PATHS and not target.startswith("docs/"):  # The site has no code or data to link to.
            return f"{link['text']} (`{target}`)"
        site_path = SITE_PATHS.get(target) or posixpath.relpath(target, "docs")
        path = posixpath.relpath(site_path, posixpath.dirname(here) or ".")
        return f"[{link['text']}]({path}{link['anchor']})"

    return RELATIVE_LINK.sub(in_site, markdown)
