"""Fits the polynomials of the scalar functions. Needs mpmath.

Run as: python kernels/tools/fit.py > kernels/scalar/fitted.h
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 80
Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Type:
    c_name: str
    tag: str
    suffix: str
    bits: int

    def rounded(self, value: mp.mpf, bits: int | None = None) -> mp.mpf:
        with mp.workprec(bits or self.bits):
            return +value

    def literal(self, value: mp.mpf) -> str:
        mantissa, exponent = float(self.rounded(value)).hex().split("p")
        return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{self.suffix.upper()}"


FLOAT32, FLOAT64 = Type("float", "f32", "f", 24), Type("double", "f64", "", 53)
BOTH = (FLOAT32, FLOAT64)


@dataclass
class Fit:
    """A polynomial whose error is at most `error` times the rounding unit of `error_type`."""

    name: str
    meaning: str
    function: Function
    low: float
    high: float
    error: float
    types: tuple[Type, ...] = BOTH
    error_type: Type | None = None


def odd_rest(function: Function) -> Function:
    """The p for which function(x) = x + x^3 p(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def erfcx_rest(q: mp.mpf) -> mp.mpf:
    x = 3 * (1 + q) / (1 - q)
    return mp.erfc(x) * mp.exp(x * x) * (x + 3)


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    log_rest = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_rest, mp.sqrt(w)) / x


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)

# fmt: off
FITS = [
    Fit("exp", "exp(x) = 1 + x + x^2 p(x)",
        lambda x: (mp.expm1(x) - x) / x**2 if abs(x) > 1e-20 else 0.5, -0.3467, 0.3467, 1.2),
    Fit("log", "2 atanh(x) = 2 x + x^3 p(x^2)",
        lambda z: 2 * odd_rest(mp.atanh)(z), 0, 0.02944, 5),
    Fit("tanh", "tanh(x) = x + x^3 p(x^2)", odd_rest(mp.tanh), 0, 0.65**2, 0.5),
    Fit("asin", "asin(x) = x + x^3 p(x^2)", odd_rest(mp.asin), 0, 0.25, 1.5),
    Fit("atan", "atan(x) = x + x^3 p(x^2)", odd_rest(mp.atan), 0, 1, 0.5),
    Fit("sin", "sin(x) = x + x^3 p(x^2)", odd_rest(mp.sin), 0, 0.62, 0.5),
    Fit("cos", "cos(x) = 1 + x^2 p(x^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, 0.62, 0.5),
    Fit("erf", "erf(x) = x + x p(x^2)", lambda z: z * odd_rest(mp.erf)(z), 0, 1, 0.2),
    Fit("erfcx", "erfcx(x) = p((x - 3) / (x + 3)) / (x + 3)", erfcx_rest, -1, 1, 0.6),
    Fit("erfinv_middle", "erfinv(x) = x p(w - 3), where w = -log(1 - x^2)",
        lambda v: erfinv_ratio(v + 3), -3, 3, 0.5, error_type=FLOAT32),
    Fit("erfinv_tail", "erfinv(x) = x sqrt(w) p(1 / sqrt(w) - 0.25)",
        lambda v: erfinv_ratio((v + 0.25) ** -2) * (v + 0.25), -0.2135, 0.1583, 0.5,
        error_type=FLOAT32),
    Fit("digamma", "digamma(root + x) = x p(x)",
        lambda x: mp.digamma(DIGAMMA_ROOT + x) / x if abs(x) > 1e-20 else mp.psi(1, DIGAMMA_ROOT),
        -0.25, 0.25, 0.5, (FLOAT64,)),
]
# fmt: on

# Each is split in two. Those with spare bits can be multiplied by an exponent without rounding.
CONSTANTS = [
    ("LN2", mp.ln2, True),
    ("LOG10_2", mp.log10(2), True),
    ("LOG2_E", 1 / mp.ln2, False),
    ("LOG10_E", 1 / mp.ln10, False),
    ("HALF_PI", mp.pi / 2, False),
    ("DIGAMMA_ROOT", DIGAMMA_ROOT, False),
]


def coefficients(fit: Fit, kind: Type) -> list[mp.mpf]:
    """The shortest interpolant at Chebyshev's points that is close enough, highest power first."""
    allowed = fit.error * 2.0 ** -(fit.error_type or kind).bits
    edge = 1e-15  # some of the functions are 0 / 0 at an end
    interval = [fit.low + edge, fit.high - edge]
    for count in range(2, 40):
        found, error = mp.chebyfit(fit.function, interval, count, error=True)
        if error <= allowed:
            return found
    raise ValueError(f"no fit for {fit.name}")


def print_fit(fit: Fit, kind: Type) -> None:
    first, *rest = (kind.literal(value) for value in coefficients(fit, kind))
    print(f"LG_INLINE {kind.c_name} lg_{fit.name}_fit{kind.suffix}({kind.c_name} x) {{")
    print(f"  {kind.c_name} p = {first};")
    steps = [f"p = lg_fma{kind.suffix}(p, x, {value});" for value in rest]
    for start in range(0, len(steps), 2):
        print("  " + " ".join(steps[start : start + 2]))
    print("  return p;\n}")


def print_pieces(name: str, meaning: str, rest: mp.mpf, bits: int, count: int) -> None:
    print(f"\n// {meaning} in pieces of {bits} bits, and all that is left from each piece on.")
    for index in range(count):
        unit = mp.mpf(2) ** (-bits * (index + 1))
        piece = mp.floor(rest / unit) * unit
        rest -= piece
        print(f"#define LG_{name}_{index} {FLOAT64.literal(piece)}")
        print(f"#define LG_{name}_FROM_{index + 1} {FLOAT64.literal(rest)}")


def print_constants() -> None:
    for name, value, spare in CONSTANTS:
        for kind in BOTH:
            high = kind.rounded(value, kind.bits * 2 // 3 if spare else None)
            print(f"#define LG_{name}_HIGH_{kind.tag} {kind.literal(high)}")
            print(f"#define LG_{name}_LOW_{kind.tag} ({kind.literal(value - high)})")
    print_pieces("QUARTERS", "2 / pi", 2 / mp.pi, 28, 5)
    print_pieces("HALF_PI", "pi / 2", mp.pi / 2, 32, 3)


def main() -> None:
    print("// Written by kernels/tools/fit.py.\n// clang-format off")
    print("#ifndef LG_SCALAR_FITTED_H\n#define LG_SCALAR_FITTED_H\n")
    print_constants()
    for fit in FITS:
        print(f"\n// {fit.meaning}")
        for kind in fit.types:
            print_fit(fit, kind)
    print("\n#endif")


if __name__ == "__main__":
    main()
