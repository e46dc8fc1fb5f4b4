"""Write the value of every E4M3, E2M1 and E8M0 code, as float32 bit patterns."""

import ml_dtypes
import numpy as np

from fixture_files import TESTDATA, write_expected


def bit_patterns(dtype: type, codes: int) -> list[int]:
    return np.arange(codes, dtype=np.uint8).view(dtype).astype(np.float32).view(np.uint32).tolist()


def main() -> None:
    tables = {
        "e4m3": bit_patterns(ml_dtypes.float8_e4m3fn, 256),
        "e2m1": bit_patterns(ml_dtypes.float4_e2m1fn, 16),
        "e8m0": bit_patterns(ml_dtypes.float8_e8m0fnu, 256),
    }
    folder = TESTDATA / "quant"
    folder.mkdir(exist_ok=True)
    write_expected(folder / "scalars.json", tables)


if __name__ == "__main__":
    main()
