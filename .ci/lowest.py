"""Prints constraints that hold each of setup.cfg's requirements at its lower bound."""

import configparser
import re

setup = configparser.ConfigParser()
setup.read("setup.cfg")
for name, version in re.findall(r"(\S+)>=([\d.]+)", setup["options"]["install_requires"]):
    print(f"{name}=={version}")
