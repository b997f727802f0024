from benchmarks.compiled.counts import Counts, Module

PROGRAM = """
%in_place (cache: f32[4,1000000], row: f32[1,1000000]) -> f32[4,1000000] {
  %cache = f32[4,1000000]{1,0} parameter(0)
  %row = f32[1,1000000]{1,0} parameter(1)
  ROOT %written = f32[4,1000000]{1,0} dynamic-update-slice(%cache, %row, %at, %at)
}

%sliced (stack: bf16[4,1000000]) -> f32[1,1000000] {
  %stack = bf16[4,1000000]{1,0} parameter(0)
  %wide = f32[4,1000000]{1,0} convert(%stack)
  ROOT %one = f32[1,1000000]{1,0} slice(%wide), slice={[0:1], [0:1000000]}
}

%body (carry: f32[4,1000000]) -> f32[4,1000000] {
  %carry = f32[4,1000000]{1,0} parameter(0)
  %taken = f32[1,1000000]{1,0} fusion(%weights), kind=kLoop, calls=%sliced
  ROOT %put = f32[4,1000000]{1,0} fusion(%carry, %taken), kind=kLoop, calls=%in_place
}

%nothing (same: f32[4,1000000]) -> f32[4,1000000] {
  ROOT %same = f32[4,1000000]{1,0} parameter(0)
}

ENTRY %main (first: f32[4,1000000]) -> f32[4,1000000] {
  %first = f32[4,1000000]{1,0} parameter(0)
  %loop = f32[4,1000000]{1,0} while(%first), condition=%c, body=%body, backend_config={"known_trip_count":{"n":"3"}}
  %gathered = (f32[8], f32[64]) all-gather-start(%small), dimensions={0}
  ROOT %branch = f32[4,1000000]{1,0} conditional(%which, %loop, %loop), branch_computations={%nothing, %body}
}
"""


def test_loops_branches_slices_and_updates_in_place_are_counted():
    turn = 2_000_000 + 4_000_000 + 4_000_000 + 4_000_000
    assert Module(PROGRAM).counts() == Counts(kernels=9, waits=1, copied=16_000_000, traffic=4 * turn, exchanged=256)


def test_a_loop_of_unknown_length_waits_for_the_host():
    assert Module(PROGRAM.replace("known_trip_count", "other")).counts()[:2] == (5, 2)
