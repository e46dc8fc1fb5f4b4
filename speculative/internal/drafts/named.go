package drafts

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/target"
)

// These drafts have no folder of their own.
const (
	suffixName = "suffix"
	mtpName    = "mtp"
	noName     = "none"
)

// IsCheckpoint reports whether a draft's name is that of a folder or of a repository.
func IsCheckpoint(name string) bool {
	return !slices.Contains([]string{"", suffixName, mtpName, noName}, name)
}

// Own names the draft that the model in dir carries in its own checkpoint, or returns "".
func Own(dir string, model *target.Model) string {
	if c, err := models.ReadMTP(dir); err == nil && slices.ContainsFunc(model.Skipped(), c.Loads) {
		return mtpName
	}
	return ""
}

// OpenNamed opens a draft that has no folder of its own, for the model in dir. For "none" it returns no draft.
func OpenNamed(ctx context.Context, name, dir string, model *target.Model, opts Options) (opened Opened, err error) {
	switch err = opts.RefuseOverrides(); {
	case err != nil:
	case name == suffixName:
		opened.Draft, err = draft.NewSuffix(draft.SuffixOptions{})
	case name == mtpName:
		return openMTP(ctx, dir, model, opts)
	}
	return opened, err
}

func openMTP(ctx context.Context, dir string, model *target.Model, opts Options) (Opened, error) {
	c, err := models.ReadMTP(dir)
	if err != nil {
		return Opened{}, err
	}
	opened, err := openedHead(draft.OpenMTP(ctx, dir, model, opts.forHead()))
	if err == nil {
		opened.Loads = c.Loads
	}
	return opened, err
}
