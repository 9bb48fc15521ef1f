"""conda_install.py DIR SPEC...: what `micromamba create` does, for machines without it."""

import asyncio
import sys

import rattler


async def create(prefix, specs):
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(create(sys.argv[1], sys.argv[2:]))
