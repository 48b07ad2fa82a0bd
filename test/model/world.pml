/* What both protocols live in: memory that reorders stores, and an abort. Define CELLS first. */

byte memory[CELLS];
byte buffered[CELLS]; /* 1 + the value of a store that others cannot see yet, or 0 */

#define store(cell, value) buffered[cell] = 1 + (value)

/* One for each cell, so that stores land in any order. These come first, for their _pid. */
active [CELLS] proctype landing()
{
end:
    do
    :: d_step { buffered[_pid] -> memory[_pid] = buffered[_pid] - 1; buffered[_pid] = 0 }
    od
}

/* A wait may give up once this is set, or go on if it can: ranks learn of it at different times. */
bool aborted;

/* It may also never come, or else it would be a way out of every deadlock. */
active proctype abort()
{
    if
    :: aborted = true
    :: skip
    fi
}
