"""Calibrates on more than 2^31 scores, as many rows and as one. It needs about 14 GB of memory."""

import numpy as np

import crcx

ROWS, WIDTH = 2200, 1_000_000


def main() -> None:
    scores = np.zeros((ROWS, WIDTH), np.float32)
    truth = np.zeros((ROWS, WIDTH), bool)
    scores[:, -1], truth[:, -1] = np.arange(ROWS, 0, -1), True  # the lowest positives lie past item 2^31
    scores[0, 0] = -1
    for given, alpha, expected in (
        ((scores, truth), 21 / 2201, 21),
        ((scores.reshape(1, -1), truth.reshape(1, -1)), 0.5 + 10 / 2200, 21),
    ):
        for curve in (True, False):
            cal = crcx.calibrate(*given, loss="false_negative_rate", alpha=alpha, curve=curve)
            assert cal.lambda_hat == expected, cal
        assert np.count_nonzero(cal.predict(given[0])) == ROWS - 20
        assert cal.evaluate(*given).risk == 20 / ROWS
        print(f"{given[0].shape}: lambda_hat = {cal.lambda_hat}, as it should be")


if __name__ == "__main__":
    main()
