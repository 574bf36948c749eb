"""Whether the CUDA kernels that were built can run on this driver and on a given card."""

import ctypes

Version = tuple[int, int]


def driver_version() -> Version | None:
    """The newest CUDA that the driver supports. Asking does not start CUDA, so forks still work."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    number = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(number)) != 0:
        return None
    return number.value // 1000, number.value % 1000 // 10


def _parsed(cuda_version: str) -> Version:
    major, minor, *_ = cuda_version.split(".")
    return int(major), int(minor)


def driver_problem(cuda_version: str, driver: Version | None) -> str | None:
    """Machine code runs on every driver of its toolkit's major version, and on later ones."""
    major, _ = _parsed(cuda_version)
    if driver is None or driver[0] >= major:
        return None
    return (
        f"the kernels were built with CUDA {major}, and the driver supports only CUDA "
        f"{driver[0]}.{driver[1]}. Update the driver, or put an nvcc that it supports on PATH"
    )


def card_problem(
    card: Version, architectures: str, cuda_version: str, driver: Version | None
) -> str | None:
    """`architectures` are like "sm_80 sm_90 compute_90", where the last is PTX."""
    has_ptx = False
    for name in architectures.split():
        kind, _, number = name.partition("_")
        built = divmod(int(number), 10)
        if kind == "sm" and built[0] == card[0] and built <= card:
            return None
        has_ptx = has_ptx or (kind == "compute" and built <= card)
    if card < (7, 0):
        return f"the kernels need sm_70 or later, and the card is sm_{card[0]}{card[1]}"
    toolkit = _parsed(cuda_version)
    if has_ptx and (driver is None or driver >= toolkit):
        return None
    cause = f"the kernels were built for {architectures}, and the card is sm_{card[0]}{card[1]}"
    if has_ptx:
        cause += f"; their PTX needs a driver for CUDA {toolkit[0]}.{toolkit[1]}"
    nvcc = ", with CUDA 12's nvcc on PATH" if card < (7, 5) else ""
    return f'{cause}. Set TORCH_CUDA_ARCH_LIST="{card[0]}.{card[1]}"{nvcc}'
