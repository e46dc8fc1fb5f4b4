package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// A browserGuard keeps web pages from using the server through their visitor's browser, which can
// reach addresses that the page's author cannot.
type browserGuard struct {
	protection http.CrossOriginProtection
	// origins and hosts are in lower case. A "*" among them allows any.
	origins, hosts []string
}

// allowOrigins adds the origins of a comma-separated list.
func (g *browserGuard) allowOrigins(list string) error {
	for _, origin := range entries(list) {
		// Browsers leave out the slash and the scheme's usual port.
		origin = strings.TrimSuffix(origin, "/")
		for scheme, port := range map[string]string{"http:": ":80", "https:": ":443"} {
			if strings.HasPrefix(origin, scheme) {
				origin = strings.TrimSuffix(origin, port)
			}
		}
		if origin != "*" && (strings.Contains(origin, "*") || g.protection.AddTrustedOrigin(origin) != nil) {
			return fmt.Errorf("%q is neither * nor an origin such as https://example.com or http://localhost:3000", origin)
		}
		g.origins = append(g.origins, origin)
	}
	return nil
}

// allowHosts adds the names of a comma-separated list.
func (g *browserGuard) allowHosts(list string) error {
	for _, host := range entries(list) {
		if host != "*" && strings.ContainsAny(host, "/*") {
			return fmt.Errorf("%q is neither * nor a host's name such as llm.example.com", host)
		}
		g.hosts = append(g.hosts, hostName(host))
	}
	return nil
}

func entries(list string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " ")))
}

func hostName(hostAndPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostAndPort}).Hostname()), ".")
}

// wrap adds the checks to a handler, and logs the requests that it answers itself. The address is the
// value of -addr, and listening is what that resolved to. We cannot know the names of a server that other
// machines can reach, so such a server accepts any host unless some are listed.
func (g *browserGuard) wrap(next http.Handler, address string, listening *net.TCPAddr, logger *slog.Logger) http.Handler {
	anyHost := slices.Contains(g.hosts, "*") || len(g.hosts) == 0 && !listening.IP.IsLoopback()
	hosts := append([]string{hostName(address)}, g.hosts...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// With DNS rebinding, a page points its own name at this machine, so its requests are not cross-origin.
		if host := hostName(r.Host); !anyHost && !isLocal(host) && !slices.Contains(hosts, host) {
			logAnswer(logger, r, http.StatusForbidden, "error", "host_not_allowed", "host", clipped(host))
			forbid(w, r, "host_not_allowed", "the host %q is not this server's; list it in -allowed-hosts", host)
			return
		}
		origin := r.Header.Get("Origin")
		allowed := origin != "" && (slices.Contains(g.origins, "*") || slices.Contains(g.origins, origin))
		preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
		w.Header().Add("Vary", "Origin")
		if allowed {
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Expose-Headers", "Retry-After")
		}
		switch {
		case allowed && preflight: // A preflight has no key, so the handler would refuse it.
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
			w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			w.Header().Set("Access-Control-Max-Age", "600")
			w.WriteHeader(http.StatusNoContent)
			logAnswer(logger, r, http.StatusNoContent, "origin", clipped(origin))
		case !allowed && (preflight || g.protection.Check(r) != nil):
			logAnswer(logger, r, http.StatusForbidden, "error", "origin_not_allowed", "origin", clipped(origin))
			forbid(w, r, "origin_not_allowed", "web pages from %q may not use this server; list that origin in -allowed-origins", origin)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isLocal reports whether a name can only mean this machine. HTTP/1.0 sends none.
func isLocal(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") || ip.IsLoopback() || ip.IsUnspecified()
}

// forbid answers with an error in the form of the request's API.
func forbid(w http.ResponseWriter, r *http.Request, code, format, quoted string) {
	message := fmt.Sprintf(format, clipped(quoted))
	body := map[string]any{"error": map[string]any{"message": message, "type": "invalid_request_error", "param": nil, "code": code}}
	if isAnthropics(r) {
		body = map[string]any{"type": "error", "error": map[string]any{"message": message, "type": "permission_error"}, "request_id": nil}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(body)
}

// logAnswer leaves out the path, in which a page may put any text.
func logAnswer(logger *slog.Logger, r *http.Request, status int, details ...any) {
	level := slog.LevelInfo
	if status == http.StatusForbidden {
		level = slog.LevelWarn
	}
	logger.Log(r.Context(), level, "request", append([]any{"method", fmt.Sprintf("%.10s", r.Method), "status", status}, details...)...)
}

// clipped shortens a name that came from a header.
func clipped(name string) string { return fmt.Sprintf("%.100s", name) }
