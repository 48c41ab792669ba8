// Package datagen makes data sets. Its folders make them from traces and from corpora.
package datagen

import "hone/internal/datagen/pipeline"

type (
	// Options are the settings that every pipeline has.
	Options = pipeline.Options
	// ModelOptions name the model that writes or judges.
	ModelOptions = pipeline.ModelOptions
	// Manifest says how a data set was made.
	Manifest = pipeline.Manifest
)
