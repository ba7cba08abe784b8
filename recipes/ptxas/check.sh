# Usage: sh check.sh NAME. Assembles NAME.ptx, and for abs_max also checks the machine code.
target=$(sed -n 's/^\.target //p' "$1.ptx")
cubin=$BISECTOR_SCRATCH/$1.cubin
ptxas --gpu-name "$target" --output-file "$cubin" "$1.ptx" || exit 1
[ "$1" = abs_max ] || exit 0

# No machine code can compute max(|a|, b) without negating a register or taking its absolute value.
listing=$(nvdisasm --print-code "$cubin") || exit 125
if ! echo "$listing" | grep -Eq -e 'IABS' -e '-U?R[0-9]'; then
    echo "$listing" | grep -Eo '[A-Z]*MNMX.*;'
    echo "the negation in max(max(a, -a), b) is gone"
    exit 1
fi
