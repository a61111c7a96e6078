// Serve is an HTTP server over a tensor-parallel model. Rank 0 takes the requests, and streams each reply as the ranks
// compute it together. SIGTERM or Ctrl-C lets the open requests finish.
//
//	ccl run -n 2 -- go run ./serve
//	curl -N -d 'A request' 'localhost:8080/generate?length=80'
//	curl localhost:8080/ready
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/serve"
)

var (
	address = flag.String("listen", "localhost:8080", "the address on which rank 0 serves HTTP")
	batch   = flag.Int("batch", 16, "the most requests in one step")
	queue   = flag.Int("queue", 64, "the most requests that wait")
	pause   = flag.Duration("pause", 10*time.Millisecond, "time added to each step, as a large model would take")
	drain   = flag.Duration("drain", 20*time.Second, "how long open requests get at shutdown")
)

const (
	maxPrompt = 64 << 10
	patience  = 30 * time.Second // for a client to send its request, or to take a part of the reply
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	// Launchers signal every rank. Only rank 0 acts on it, and Run must not see it: that would break the communicator.
	stopping, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	m := &model{comm: c}
	s := serve.New(c, func(ctx context.Context, active, ended []*serve.Request) error {
		time.Sleep(*pause)
		return m.step(ctx, active, ended)
	}, serve.WithMaxActive(*batch), serve.WithMaxWaiting(*queue))
	if c.Rank() != 0 {
		return s.Run(ctx)
	}

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		c.Abort(err)
		return err
	}
	log.Printf("serving http://%s on %d ranks", listener.Addr(), c.Size())
	routes := http.NewServeMux()
	routes.HandleFunc("POST /generate", func(w http.ResponseWriter, r *http.Request) { generate(w, r, s) })
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := errors.Join(c.Err(), context.Cause(stopping)); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ready")
		}
	})
	web := &http.Server{Handler: routes, ReadHeaderTimeout: patience, IdleTimeout: patience}
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			c.Abort(err)
		}
	}()
	go func() {
		if err := s.Run(ctx); err != nil {
			log.Print("not ready: ", err) // the probe says so too, until the cluster replaces this process
		}
	}()

	<-stopping.Done()
	draining, cancel := context.WithTimeout(ctx, *drain)
	defer cancel()
	if err = s.Shutdown(draining); errors.Is(err, draining.Err()) {
		err = s.Shutdown(ctx) // the requests have been cut short, so this is one more step
	}
	closing, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = web.Shutdown(closing) // whoever is left has stopped reading
	return err
}

// generate streams the continuation of the request's body.
func generate(w http.ResponseWriter, r *http.Request, s *serve.Server) {
	length, err := strconv.ParseUint(r.URL.Query().Get("length"), 10, 16)
	if err != nil || length == 0 {
		http.Error(w, "length must be from 1 to 65535", http.StatusBadRequest)
		return
	}
	reply := http.NewResponseController(w)
	_ = reply.SetReadDeadline(time.Now().Add(patience)) // net/http's own writers have deadlines
	prompt, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPrompt))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_ = reply.SetReadDeadline(time.Time{})
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	begun := false
	for part, err := range s.Call(r.Context(), encode(string(prompt), uint16(length))) {
		switch {
		case err != nil && begun:
			panic(http.ErrAbortHandler) // so that the client sees that the reply is incomplete
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		begun = true
		_ = reply.SetWriteDeadline(time.Now().Add(patience))
		if _, err := w.Write(part); err != nil || reply.Flush() != nil {
			return
		}
	}
}
