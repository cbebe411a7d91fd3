# The script's stdin, and file names with escapes and a job name that holds odd characters.
echo fed >in
sbatch -Q -W -i in -o log --wrap cat; cat log
sbatch -Q -W -o 'a\%j' --wrap true; sbatch -Q -W -o 'b%%j' --wrap true
sbatch -Q -W -J 'two words' -o '%x.log' --wrap true
sbatch -Q -W -o 'c%z%' --wrap true
sbatch -Q -W -a 7 -o 'd%3a-%n' --wrap true
ls
