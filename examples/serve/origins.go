package main

import (
	"encoding/json"
	"fmt"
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

// allowOrigins adds the origins of a list with commas.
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

// allowHosts adds the names of a list with commas.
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

// wrap guards a server that was asked to listen on address, and got listening. The names of one that
// other machines can reach are not known, so it takes any unless some are listed.
func (g *browserGuard) wrap(next http.Handler, address string, listening *net.TCPAddr) http.Handler {
	anyHost := slices.Contains(g.hosts, "*") || len(g.hosts) == 0 && !listening.IP.IsLoopback()
	hosts := append([]string{hostName(address)}, g.hosts...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A page can point its own name at this machine, and is then not cross-origin.
		if host := hostName(r.Host); !anyHost && !isLocal(host) && !slices.Contains(hosts, host) {
			forbid(w, "host_not_allowed", "the host %q is not this server's; list it in -allowed-hosts", host)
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
		case allowed && preflight: // which carries no key
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
			w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			w.Header().Set("Access-Control-Max-Age", "600")
			w.WriteHeader(http.StatusNoContent)
		case !allowed && (preflight || g.protection.Check(r) != nil):
			forbid(w, "origin_not_allowed", "web pages from %q may not use this server; list that origin in -allowed-origins", origin)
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

// forbid answers with an error in OpenAI's form.
func forbid(w http.ResponseWriter, code, format, quoted string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{
		"message": fmt.Sprintf(format, quoted), "type": "invalid_request_error", "param": nil, "code": code,
	}})
}
