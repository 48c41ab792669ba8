package randmodel

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"hone/internal/safetensors"
)

// published is the part of a Qwen3.5 config that describes the tensors which hone does not read.
type published struct {
	Text struct {
		DraftLayers int `json:"mtp_num_hidden_layers"`
	} `json:"text_config"`
	Vision *struct {
		Depth     int `json:"depth"`
		Hidden    int `json:"hidden_size"`
		MLP       int `json:"intermediate_size"`
		Out       int `json:"out_hidden_size"`
		Positions int `json:"num_position_embeddings"`
		Channels  int `json:"in_channels"`
		Patch     int `json:"patch_size"`
		Frames    int `json:"temporal_patch_size"`
		Merge     int `json:"spatial_merge_size"`
	} `json:"vision_config"`
}

// asPublished gives the language model's tensors the types of a published Qwen3.5, and adds its
// vision tower and draft head. It changes nothing unless the config has a tower.
func asPublished(tensors []safetensors.Info, configJSON []byte, hidden int) ([]safetensors.Info, error) {
	var p published
	if err := json.Unmarshal(configJSON, &p); err != nil || p.Vision == nil {
		return tensors, err
	}
	v := p.Vision
	if slices.Min([]int{v.Depth, v.Hidden, v.MLP, v.Out, v.Positions, v.Channels, v.Patch, v.Frames, v.Merge}) < 1 {
		return tensors, nil // a tower in name only
	}
	var attentionLayer string
	for i, t := range tensors {
		if strings.HasSuffix(t.Name, "A_log") || strings.HasSuffix(t.Name, "linear_attn.norm.weight") {
			tensors[i].DType = safetensors.F32
		} else if layer, ok := strings.CutSuffix(t.Name, "self_attn.q_proj.weight"); ok {
			attentionLayer = layer
		}
	}
	all := slices.Clone(tensors)
	add := func(name string, shape ...int) {
		all = append(all, safetensors.Info{Name: name, DType: safetensors.BF16, Shape: shape})
	}
	withBias := func(name string, shape ...int) {
		add("model.visual."+name+".weight", shape...)
		add("model.visual."+name+".bias", shape[0])
	}

	withBias("patch_embed.proj", v.Hidden, v.Channels, v.Frames, v.Patch, v.Patch)
	add("model.visual.pos_embed.weight", v.Positions, v.Hidden)
	for i := range v.Depth {
		block := fmt.Sprintf("blocks.%d.", i)
		withBias(block+"norm1", v.Hidden)
		withBias(block+"norm2", v.Hidden)
		withBias(block+"attn.qkv", 3*v.Hidden, v.Hidden)
		withBias(block+"attn.proj", v.Hidden, v.Hidden)
		withBias(block+"mlp.linear_fc1", v.MLP, v.Hidden)
		withBias(block+"mlp.linear_fc2", v.Hidden, v.MLP)
	}
	merged := v.Hidden * v.Merge * v.Merge
	withBias("merger.norm", v.Hidden)
	withBias("merger.linear_fc1", merged, merged)
	withBias("merger.linear_fc2", v.Out, merged)

	if p.Text.DraftLayers == 0 || attentionLayer == "" {
		return all, nil
	}
	for i := range p.Text.DraftLayers {
		for _, t := range tensors {
			if name, ok := strings.CutPrefix(t.Name, attentionLayer); ok {
				add(fmt.Sprintf("mtp.layers.%d.%s", i, name), t.Shape...)
			}
		}
	}
	add("mtp.fc.weight", hidden, 2*hidden)
	for _, norm := range []string{"norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"} {
		add("mtp."+norm+".weight", hidden)
	}
	return all, nil
}
