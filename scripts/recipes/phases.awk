# Adds up the time of each phase, from lines of microseconds and the phase that ended then.
BEGIN { FS = "\t" }
NR == 1 { began = last = $1; next }
!($2 in took) { order[++count] = $2 }
{ took[$2] += $1 - last; last = $1 }
END {
    printf "Took %.1f s:", (last - began) / 1e6
    for (i = 1; i <= count; i++) printf "%s %s %.1f s", (i > 1 ? "," : ""), order[i], took[order[i]] / 1e6
    print "."
}
