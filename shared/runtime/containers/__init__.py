"""Where a process runs: under Pyxis, under Apptainer, or on the host."""

from opd.shared.runtime.containers.apptainer import Apptainer
from opd.shared.runtime.containers.interface import Container, Place, kernel_root
from opd.shared.runtime.containers.pyxis import Pyxis
from opd.shared.spec.site import Site

__all__ = ["Container", "Place", "container_for", "container_of", "kernel_root"]
_KINDS: dict[str, type[Container]] = {"pyxis": Pyxis, "apptainer": Apptainer}


def container_for(site: Site, image: str | None) -> Container:
    return Container(site, "") if image is None else _KINDS[site.container](site, image)


def container_of(site: Site, runtime: str | None) -> Container:
    """That of an entry of the site's `runtimes`."""
    return container_for(site, site.runtime(runtime).image)
