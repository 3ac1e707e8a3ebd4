// Ona stands in for the programs in Ona's images: the runner (daemon), its auth proxy and the
// runner proxy. It listens where its flags say, and /flushes counts the calls of /flush-metrics.
package main

import (
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: ona daemon|auth-proxy|run-runner-proxy [--flag=value]...")
	}
	flags := map[string]string{}
	for _, arg := range os.Args[2:] {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	var flushes atomic.Int64
	for _, route := range []string{"GET /health", "GET /_health"} {
		http.HandleFunc(route, func(http.ResponseWriter, *http.Request) {})
	}
	http.HandleFunc("POST /flush-metrics", func(http.ResponseWriter, *http.Request) { flushes.Add(1) })
	http.HandleFunc("GET /flushes", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, flushes.Load()) })

	switch os.Args[1] {
	case "daemon":
		go func() { log.Fatal(http.ListenAndServe(":9091", nil)) }()
	case "auth-proxy":
		go serveTLS(flags["--listen-addr"], flags["--tls-cert"], flags["--tls-key"])
	case "run-runner-proxy":
		for _, port := range []string{flags["--health-port"], flags["--https-port"]} {
			go serveTLS(":"+port, filepath.Join(flags["--cert-dir"], "cert.pem"), filepath.Join(flags["--cert-dir"], "key.pem"))
		}
	default:
		log.Fatalf("unknown command %q", os.Args[1])
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

// serveTLS reads the pair at each handshake, so that a client sees what is on disk.
func serveTLS(addr, certificate, key string) {
	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		return &pair, err
	}
	if _, err := load(nil); err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: addr, TLSConfig: &tls.Config{GetCertificate: load}}
	log.Fatal(server.ListenAndServeTLS("", ""))
}
