package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

const maxListingBytes = 64 << 20

// A listing is the set of the names of a commit's files.
type listing map[string]struct{}

func (l listing) has(name string) bool {
	_, listed := l[name]
	return listed
}

// list asks for a revision's listing. It uses the model's description, which
// comes in one page and names its commit, as the hub's tree does not.
func (c *client) list(ctx context.Context, revision string, hurry bool) (listing, error) {
	var text []byte
	err := c.ask(ctx, hurry, func(ctx context.Context) error {
		response, err := c.send(ctx, http.MethodGet, "api/models/"+c.repo+"/revision/"+url.PathEscape(revision), "")
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if text, err = io.ReadAll(io.LimitReader(response.Body, maxListingBytes)); err != nil {
			return networkError(ctx, "cut off", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var model struct {
		Commit string `json:"sha"`
		Files  []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	if json.Unmarshal(text, &model) != nil || len(model.Files) == 0 {
		return nil, fmt.Errorf("%s answered with no list of files", c.endpoint.Host)
	}
	if isCommit(revision) && model.Commit != revision {
		return nil, fmt.Errorf("%s listed the commit %.40q instead of %s", c.endpoint.Host, model.Commit, revision)
	}
	files := listing{}
	for _, file := range model.Files {
		files[file.Name] = struct{}{}
	}
	return files, nil
}
