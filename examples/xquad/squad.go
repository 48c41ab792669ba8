package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"hone/internal/corpus"
)

// squad is a file in the layout of SQuAD 1.1.
type squad struct {
	Data []struct {
		Title      string
		Paragraphs []paragraph
	}
}

type paragraph struct {
	Context string
	QAs     []struct {
		Question string
		Answers  []struct {
			Text  string
			Start int `json:"answer_start"` // in characters
		}
	}
}

// question is a row for GRPO or evaluation.
type question struct {
	Prompt     string   `json:"prompt"`
	Answer     string   `json:"answer"`
	References []string `json:"reference_chunks"`
}

// readSQuAD returns every sentence as a chunk, and the questions of each article.
func readSQuAD(path string) (chunks []corpus.Chunk, articles [][]question, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	var file squad
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, nil, fmt.Errorf("%s is not XQuAD's JSON; fetch it again: %w", path, err)
	}
	for _, article := range file.Data {
		var questions []question
		for _, p := range article.Paragraphs {
			questions = append(questions, p.questions(len(chunks))...)
			for _, sentence := range sentences(p.Context) {
				chunks = append(chunks, corpus.Chunk{ID: chunkID(len(chunks)), Source: article.Title, Text: strings.TrimSpace(sentence)})
			}
		}
		articles = append(articles, questions)
	}
	return chunks, articles, nil
}

func chunkID(index int) string { return strconv.Itoa(index + 1) }

// questions refers each answer to the sentences that it overlaps. The first of the paragraph is chunk number first.
func (p paragraph) questions(first int) (questions []question) {
	for _, qa := range p.QAs {
		if len(qa.Answers) == 0 {
			continue
		}
		answer := qa.Answers[0]
		q := question{Prompt: strings.TrimSpace(qa.Question), Answer: answer.Text}
		start := 0
		for i, sentence := range sentences(p.Context) {
			end := start + utf8.RuneCountInString(sentence)
			if start < answer.Start+utf8.RuneCountInString(answer.Text) && answer.Start < end {
				q.References = append(q.References, chunkID(first+i))
			}
			start = end
		}
		questions = append(questions, q)
	}
	return questions
}

// sentenceEnd wants a long word, a lower-case one or a number before the stop, which spares "St. Louis" and "John F. Kennedy".
var sentenceEnd = regexp.MustCompile(`((?:\pL{4}|\p{Ll}{3}| \p{Ll}{2}|\p{Lu}{2}|[\d)"%\]])[.?!]["')]?\s+)["\p{Lu}]`)

// sentences cuts text into pieces that add up to it.
func sentences(text string) (pieces []string) {
	for {
		match := sentenceEnd.FindStringSubmatchIndex(text)
		if match == nil {
			return append(pieces, text)
		}
		pieces, text = append(pieces, text[:match[3]]), text[match[3]:]
	}
}
