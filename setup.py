"""Builds the kernels. Everything else is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("CRCX_CHECKED") == "1"
LIMITED = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Python has no limited API

# Fused multiply-add would make results depend on the CPU. The level is set here because a
# CFLAGS variable replaces Python's own flags. Unaligned, a kernel's speed moves by a fifth with the size of the others.
if sys.platform == "win32":
    FLAGS = ["/O2", "/fp:precise"]
else:
    FLAGS = ["-ffp-contract=off", *(["-O1", "-g"] if CHECKED else ["-O3", "-g0", "-falign-functions=64"])]

# On Windows, the headers of free-threaded Python do not say what it is.
MACROS = [("Py_LIMITED_API", "0x030B0000")] if LIMITED else [("Py_GIL_DISABLED", "1")]

kernels = Extension(
    "crcx_ext.kernels",
    ["crcx_ext/kernels.pyx"],
    include_dirs=["crcx_ext", np.get_include()],
    depends=sorted(glob("crcx_ext/*/*.h")),
    define_macros=MACROS if CHECKED else [*MACROS, ("CYTHON_WITHOUT_ASSERTIONS", "1")],
    extra_compile_args=FLAGS,
    py_limited_api=LIMITED,
)

setup(
    ext_modules=cythonize(
        [kernels],
        # Cython does not notice a change of directives, so each set has its own folder.
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "autotestdict": False,
            "freethreading_compatible": True,
        },
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED else {},
)
