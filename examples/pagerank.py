"""PageRank on a graph with a few huge hubs: each page shares out its rank along its links.

`exact=False` lets each thread add up shares of its own, which changes the last bits of the ranks.
"""

import sys
import time

import numpy as np

from autopar import autopar, explain


@autopar(exact=False)
def pagerank(first_link, targets, damping, rounds):
    pages = len(first_link) - 1
    rank = np.full(pages, 1 / pages)
    for _ in range(rounds):
        received, stranded = np.zeros(pages), 0.0
        for page in range(pages):
            links = targets[first_link[page] : first_link[page + 1]]
            if len(links) == 0:
                stranded += rank[page]
            for target in links:
                received[target] += rank[page] / len(links)
        rank = (1 - damping) / pages + damping * (received + stranded / pages)
    return rank


def power_law_graph(pages, links):
    sources, targets = (pages * np.random.default_rng(0).random((2, links)) ** 3).astype(np.int32)
    return np.searchsorted(np.sort(sources), np.arange(pages + 1)), targets


def main():
    arguments = (*power_law_graph(20_000, 400_000), 0.85, 8)
    results, seconds = [], []
    for function in (pagerank.__wrapped__, *[pagerank] * 4):
        started = time.perf_counter()
        results.append(function(*arguments))
        seconds.append(time.perf_counter() - started)
    agrees = all(np.allclose(rank, results[0], rtol=1e-10, atol=0) for rank in results[1:])
    regions = explain(pagerank).to_dict()["regions"]

    print(explain(pagerank))
    print(f"top pages:     {np.argsort(-results[-1])[:5].tolist()}")
    print(f"speed-up:      {seconds[0] / min(seconds[1:]):.1f}x")
    print(f"same result:   {'yes' if agrees else 'NO'}")
    print(f"several cores: {'yes' if any(region['parallel'] for region in regions) else 'no'}")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
