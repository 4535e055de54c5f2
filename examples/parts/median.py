"""An algorithm: the server takes each parameter's median over the updates that arrive (arXiv 1803.01498).

It shows a server's half that reads each device's own update. For the median itself, write
`training.aggregator = "median"`.
"""

from airfed import extend


class Median(extend.FedAvg):
    needs_rows = True

    def update(self, delivery, cohort, round_):
        if not len(delivery.rows):
            return delivery.update
        ranked = delivery.rows.sort(dim=0).values
        return (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2
