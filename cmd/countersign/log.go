package main

import (
	"io"
	"os"
	"time"

	"github.com/go-logr/zerologr"
	"github.com/rs/zerolog"
	"golang.org/x/term"
	"k8s.io/klog/v2"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func shouldUseColor(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// newLogger returns a logger that writes console format if w is a terminal, and JSON otherwise. It also redirects
// client-go's klog output to that logger.
func newLogger(w io.Writer, levelName string) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	if isTerminal(w) {
		w = zerolog.ConsoleWriter{
			Out: w, TimeFormat: time.TimeOnly, NoColor: !shouldUseColor(w), FieldsExclude: []string{"id"},
		}
	}
	level, _ := zerolog.ParseLevel(levelName)
	log := zerolog.New(zerolog.SyncWriter(w)).Level(level).With().Timestamp().Logger()
	zerologr.VerbosityFieldName = ""
	klog.SetLogger(zerologr.New(new(log.With().Str("from", "client-go").Logger())))
	return log
}
