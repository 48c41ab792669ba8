// Package examples embeds the task that `hone demo` trains.
package examples

import "embed"

// Demo holds the folder demo: a config and its data.
//
//go:embed demo
var Demo embed.FS
