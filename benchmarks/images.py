"""Fashion-MNIST against MNIST, each in turn as the normal images, beside kNN on the same embeddings.

    python -m benchmarks.images path/to/mnist_5k.csv.gz

Both sets are shuffled once. The first --train images of one are fitted, and the last --test of each scored.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.image_sets import FASHION, read_images
from flowgauge import FlowDetector
from flowgauge.training.image.embedding import run_backbone

NEIGHBOURS = 5


def measure(
    detector: FlowDetector, training: np.ndarray, normal: np.ndarray, foreign: np.ndarray
) -> list[float]:
    model = detector.fit(training).model_
    test = np.concatenate([normal, foreign])
    is_foreign = np.arange(len(test)) >= len(normal)
    log_prob, score = model.evaluate(model.schema.from_array(test))
    flagged = model.calibration.p_values(score) <= detector.false_alarm_rate_

    embedder = model.module.embedder
    rows = model.schema.from_array(np.concatenate([training, test]))
    vectors = torch.from_numpy(np.hstack(run_backbone(embedder.backbone, rows, model.device, False)))
    known, fresh = np.split(embedder.project(vectors.to(model.device)).cpu().numpy(), [len(training)])
    distance = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(known).kneighbors(fresh)[0].mean(1)
    areas = [roc_auc_score(is_foreign, values) for values in (score, distance, -log_prob)]
    return [*areas, flagged[is_foreign].mean(), flagged[~is_foreign].mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist", type=Path, help="a gzipped IDX file, or a CSV file of pixels")
    parser.add_argument("--fashion", type=Path, default=FASHION)
    parser.add_argument("--train", type=int, default=3000)
    parser.add_argument("--test", type=int, default=1000)
    parser.add_argument("--arch", default="auto")
    parser.add_argument("--backbone")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    sets = {"Fashion-MNIST": read_images(arguments.fashion), "MNIST": read_images(arguments.mnist)}
    if arguments.train + arguments.test > min(map(len, sets.values())):
        parser.error("--train and --test together are more images than a set has")
    detector = FlowDetector(
        arguments.arch,
        random_state=arguments.seed,
        backbone=arguments.backbone,
        image_size=arguments.image_size,
        device=arguments.device,
    )
    print("| normal | foreign | AUROC: score | kNN | -log_prob | foreign flagged | normal flagged |")
    print("|---" * 7 + "|")
    for normal, foreign in (list(sets), list(sets)[::-1]):
        tests = (sets[name][-arguments.test :] for name in (normal, foreign))
        *areas, caught, false_alarms = measure(detector, sets[normal][: arguments.train], *tests)
        figures = [*(f"{area:.4f}" for area in areas), f"{caught:.1%}", f"{false_alarms:.1%}"]
        print(f"| {' | '.join([normal, foreign, *figures])} |", flush=True)


if __name__ == "__main__":
    main()
