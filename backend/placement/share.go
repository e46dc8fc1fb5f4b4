package placement

// A Split says how the ranks of a stage divide a weight. Shapes are one rank's: a divided
// weight's Shape is that of a slice, and so are the tensors that go with it.
type Split int

const (
	// Whole gives each rank a copy.
	Whole Split = iota
	// Outputs gives each rank some rows, and so some of a product's columns.
	Outputs
	// Entries does the same for a vector, such as the bias of those rows.
	Entries
	// Inputs gives each rank the columns that match its Outputs. A product is summed over the ranks.
	Inputs
	// Table divides the rows, but keeps the Shape: products and embeddings arrive whole on each rank.
	Table
	// ExpertEntries is Entries for a matrix that has a row for each of the Experts. Where those stay whole, so does it.
	ExpertEntries
	// ExpertTerms is such a matrix that goes with the experts' Inputs. Only one rank holds it, so that a sum has it once.
	ExpertTerms
)

// A Share says where a weight goes.
type Share struct {
	// Name is for errors.
	Name  string
	Stage int
	Split Split
	// Heads, if set, is the number of equal blocks that must not be cut. If they are Shared, as
	// keys are by queries, there may be fewer than ranks, and neighbours then hold the same one.
	Heads  int
	Shared bool
	// Experts, if set, makes the weight part of routed expert number Expert among so many.
	Expert, Experts int
	// Exact gives the same bits as one device and cuts no group, at the cost of more traffic. Inputs are gathered
	// instead of summed, and each routed expert stays on one rank.
	Exact bool
}
