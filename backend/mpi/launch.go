package mpi

import (
	"fmt"
	"os"
	"strconv"

	"github.com/eaglet/eaglet/internal/dynlib"
)

// A launcher is known by the variables that it sets.
type launcher struct {
	name string
	// These name variables. The launcher is recognized if marker is set and veto is not. size is empty if no variable
	// gives the number of ranks.
	marker, veto, rank, size string
	// libraries are the file names that may fit it, likeliest first.
	libraries []string
}

var (
	mpichLibraries   = []string{"libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1"}
	openMPILibraries = []string{"libmpi.so.40", "libmpi_abi.so.1"}
	anyLibraries     = []string{"libmpi.so.40", "libmpi.so.12", "libmpich.so.12", "libmpi_abi.so.1"}
)

const openMPILauncher = "Open MPI's mpiexec"

// launchers has srun late, since the others start their daemons with it, and so pass on its variables.
var launchers = []launcher{
	{name: openMPILauncher, marker: "OMPI_COMM_WORLD_SIZE", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", libraries: openMPILibraries},
	{name: "MPICH's mpiexec", marker: "MPI_LOCALNRANKS", veto: "PMI_PORT", rank: "PMI_RANK", size: "PMI_SIZE", libraries: mpichLibraries},
	{name: "MPICH's mpiexec", marker: "PMI_PORT", rank: "PMI_ID", libraries: mpichLibraries},
	{name: "a PMI launcher", marker: "PMI_SIZE", rank: "PMI_RANK", size: "PMI_SIZE", libraries: mpichLibraries},
	{name: "prterun", marker: "PRTE_LAUNCHED", rank: "PMIX_RANK", libraries: anyLibraries},
	// An allocation sets SLURM_NTASKS, but only a step sets this. With --pty, the step is a user's shell.
	{name: "srun", marker: "SLURM_STEP_NUM_TASKS", veto: "SLURM_PTY_PORT", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", libraries: anyLibraries},
	{name: "a PMIx launcher", marker: "PMIX_RANK", rank: "PMIX_RANK", libraries: anyLibraries},
}

// A launch is what a launcher has told this process. size is 0 if it has not told that.
type launch struct {
	launcher   string // empty if there is none
	rank, size int
	libraries  []string
}

// Launched reports whether a launcher started this process as one of several. It looks only at the environment.
// Running within a Slurm allocation is not enough. It is true for a launcher that does not give the number of ranks,
// so [Join] may still find only one.
func Launched() bool { return findLaunch(os.Getenv).size != 1 }

func findLaunch(getenv func(string) string) launch {
	for _, l := range launchers {
		rank, err := strconv.Atoi(getenv(l.rank))
		if err != nil || getenv(l.marker) == "" || getenv(l.veto) != "" {
			continue
		}
		size, _ := strconv.Atoi(getenv(l.size))
		return launch{l.name, rank, max(size, 0), l.libraries}
	}
	return launch{size: 1, libraries: anyLibraries}
}

const fitAdvice = "use the library and the launcher of one MPI installation; srun needs --mpi=pmix or --mpi=pmi2, as the library was built"

// checkLibrary refuses a library that would end the process as it starts. Open MPI may have its PMIx in a plug-in.
func (l launch) checkLibrary(lib *library) error {
	if l.launcher == openMPILauncher && lib.name != openMPIABI.name && dynlib.Find(lib.module, "PMIx_Init") == 0 {
		return fmt.Errorf("%s does not fit the launcher, since %s needs a library that was built with PMIx; %s", lib.path, l.launcher, fitAdvice)
	}
	return nil
}

// checkWorld refuses a library that did not connect to the launcher, which would make every process rank 0 of 1.
func (l launch) checkWorld(lib *library) error {
	if l.launcher == "" || lib.rank == l.rank && (l.size == 0 || lib.size == l.size) {
		return nil
	}
	told := fmt.Sprint("rank ", l.rank)
	if l.size > 0 {
		told += fmt.Sprint(" of ", l.size)
	}
	return fmt.Errorf("%s does not fit the launcher, since %s started this process as %s, but the library makes it rank %d of %d; %s",
		lib.path, l.launcher, told, lib.rank, lib.size, fitAdvice)
}
