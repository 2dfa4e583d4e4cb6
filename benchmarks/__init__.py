"""Time gridwarp against its fastest peer and the memory floor: `python -m benchmarks --help`.

From a script:

    from benchmarks.rows import ROWS
    from benchmarks.timing import make_timer

    timer = make_timer("cpu")
    case = ROWS["S1"].build("cpu")
    seconds = timer.medians({"gridwarp": case.gridwarp})
"""
