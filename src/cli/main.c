/* The command `kerngrad`, a client of the public header alone. docs/command.md is its manual. */
#include "commands.h"
#include "eval.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const char help[] =
    "kerngrad runs and differentiates unchanged GPU kernels.\n"
    "\n"
    "usage: kerngrad run  FILE LAUNCH ARG... --out DIR\n"
    "       kerngrad grad FILE LAUNCH ARG... --seed y=dy.npy... --wrt x,w --out DIR\n"
    "       kerngrad jvp  FILE LAUNCH ARG... --tangent x=dx.npy... --out DIR\n"
    "       kerngrad check FILE LAUNCH ARG... [CHECK]...\n"
    "       kerngrad diff FILE [DIFF]... [ARG]... -o OUT\n"
    "       kerngrad eval 'FORMULA' ARG... [--seed out=d.npy --wrt a,b] --out DIR\n"
    "       kerngrad info [--json]\n"
    "       kerngrad --help | --version\n"
    "\n"
    "LAUNCH\n"
    "  --grid X[,Y[,Z]]      blocks\n"
    "  --block X[,Y[,Z]]     threads in a block\n"
    "  --shared BYTES        dynamic shared memory\n"
    "  --kernel NAME         needed where FILE has several; a template with its arguments\n"
    "  --device NAME         cpu, cuda, opencl or metal, also with :N; by default the best one\n"
    "  --checked             make a bad access an error on a GPU too\n"
    "  --profile apple       hold the device to an Apple GPU's rules\n"
    "  --double-as-float     compute the kernel's doubles as floats\n"
    "  -D NAME[=VALUE]       define a macro\n"
    "  -I DIR                search DIR for includes\n"
    "  --offset NAME=N       pass a pointer to element N of that buffer\n"
    "  --cast                convert arrays of another floating-point type\n"
    "  --option NAME=VALUE   set an option of the launch\n"
    "  --disable PASSES      short for --option disable=PASSES\n"
    "  --workspace BYTES     short for --option workspace=BYTES\n"
    "  --time                print where the time went\n"
    "  --explain             grad: print what is saved, recomputed and summed, by source line\n"
    "\n"
    "CHECK finds bad accesses, races and NaNs, and compares derivatives with finite differences.\n"
    "  x=8x64  i=100:0..9    a buffer to make up: its shape, and perhaps a range\n"
    "  --wrt x,w  --of y,z   the inputs and outputs to compare; by default all\n"
    "  --no-derivatives      compare none\n"
    "  --all-blocks          take no sample of a long launch\n"
    "\n"
    "DIFF prints a file that builds without kerngrad. It takes --kernel, -D, -I, --profile, and:\n"
    "  --wrt x,w             the inputs; by default all that are floating-point\n"
    "  --of y,z              the outputs; by default all that are floating-point\n"
    "  --mode MODE           reverse, the default, or forward\n"
    "  --target TARGET       cuda, the default, metal, opencl or c\n"
    "  --name NAME           what the host functions' names start with\n"
    "  --block, --shared     add kernels that are tuned for this block\n"
    "  --grid, ARG...        and for launches like this one; a buffer may be just its length\n"
    "\n"
    "FORMULA is such as out[i,j] := a[i,k] * b[k,j]. eval takes --device and --tangent too, and:\n"
    "  --functions FILE      the device functions that the formula calls\n"
    "\n"
    "ARG, by the parameter's name in the source\n"
    "  n=1024  p.dt=0.01     a scalar, a field of a struct\n"
    "  x=x.npy               a buffer, or a __constant__ or __device__ variable\n"
    "  y=@x  bias=null       the same buffer under a second name, a null pointer\n"
    "\n"
    "Results in DIR\n"
    "  NAME.npy              each buffer that the kernel may write\n"
    "  NAME.grad.npy         grad: each name in --wrt\n"
    "  NAME.tangent.npy      jvp: each floating-point buffer that the kernel may write\n"
    "\n"
    "The exit status is 1 if the kernel or its data is at fault, 2 if the command line is.\n";

int main(int count, char **words)
{
    cli_options options = cli_options_parse(count, words);
    switch (options.command) {
    case CLI_RUN:
    case CLI_GRAD:
    case CLI_CHECK:
    case CLI_JVP: cli_launch(&options); break;
    case CLI_DIFF: cli_diff(&options); break;
    case CLI_EVAL: cli_eval(&options); break;
    case CLI_INFO: cli_info(&options); break;
    case CLI_HELP: fputs(help, stdout); break;
    case CLI_VERSION: printf("kerngrad %s\n", kg_version()); break;
    }
    if (fflush(stdout) != 0)
        cli_fail("cannot write to the standard output: %s", strerror(errno));
    return 0;
}
