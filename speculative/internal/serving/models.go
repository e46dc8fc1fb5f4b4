package serving

import (
	"net/http"
	"strings"
)

const modelsPath = "/v1/models"

// ModelsRoute returns the route of a path that lists the one model or shows it, and otherwise the zero
// Route. Card describes the model, and list has the members that go beside the list's data.
func (s *Server) ModelsRoute(path string, card func() Members, list Members) Route {
	name, named := strings.CutPrefix(path, modelsPath+"/")
	if !named && path != modelsPath {
		return Route{}
	}
	return Route{Method: http.MethodGet, Endpoint: func(*Request) (Reply, error) {
		if named {
			return JSON(card()), s.checkModel(name)
		}
		return JSON(append(list, Member{"data", List(1, func(int) any { return card() })})), nil
	}}
}

// checkModel refuses any name but the server's.
func (s *Server) checkModel(name string) error {
	if name == s.Model {
		return nil
	}
	err := Errorf(http.StatusNotFound, "model_not_found", "there is no model %q; this server has %q", name, own(s.Model))
	err.Param = "model"
	return err
}
