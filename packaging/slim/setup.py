"""The packages are found here, because the scenarios lie outside the package's own folder."""

from setuptools import find_packages, setup

setup(
    packages=sorted({*find_packages(include=["memwatch", "memwatch.*"]), "memwatch.scenarios"}),
    package_dir={"memwatch": "memwatch", "memwatch.scenarios": "scenarios"},
    package_data={"": ["py.typed", "*.html", "*.toml"]},
)
