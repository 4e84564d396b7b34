"""`make bench`: the reference workload beside its peers. Name parts on the command line to run only those."""

from benchmarks import library, service, workload

if __name__ == "__main__":
    workload.run(
        [
            *(library.table, library.single, library.rules, library.usage),
            *(
                service.throughput,
                service.latency,
                service.profile,
                service.open_loop,
                service.variations,
                service.start,
            ),
        ]
    )
