package mpi

// An abi has the values that differ between families of libraries.
type abi struct {
	name                                string
	world, self, bytes, errorsReturn    handle
	anySource, anyTag, threadSerialized int
	// sourceField and tagField are indices into a status.
	sourceField, tagField int
}

// A handle is a number, or else the address of a symbol.
type handle struct {
	value  uintptr
	symbol string
}

// A status is as large and as aligned as any library's MPI_Status.
type status struct {
	_      [0]uint64
	fields [8]int32
}

// maxErrorString is the largest MPI_MAX_ERROR_STRING.
const maxErrorString = 512

var (
	mpichABI = abi{
		name:  "MPICH",
		world: handle{value: 0x44000000}, self: handle{value: 0x44000001},
		bytes: handle{value: 0x4c00010d}, errorsReturn: handle{value: 0x54000001},
		anySource: -2, anyTag: -1, threadSerialized: 2, sourceField: 2, tagField: 3,
	}
	openMPIABI = abi{
		name:  "Open MPI",
		world: handle{symbol: "ompi_mpi_comm_world"}, self: handle{symbol: "ompi_mpi_comm_self"},
		bytes: handle{symbol: "ompi_mpi_byte"}, errorsReturn: handle{symbol: "ompi_mpi_errors_return"},
		anySource: -1, anyTag: -1, threadSerialized: 2, sourceField: 0, tagField: 1,
	}
	standardABI = abi{
		name:  "standard",
		world: handle{value: 0x101}, self: handle{value: 0x102},
		bytes: handle{value: 0x247}, errorsReturn: handle{value: 0x143},
		anySource: -1, anyTag: -2, threadSerialized: 2048, sourceField: 0, tagField: 1,
	}
)
