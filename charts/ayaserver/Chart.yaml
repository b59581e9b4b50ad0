apiVersion: v2
name: ayaserver
description: One KServe service that serves Aya-expanse on AMD GPUs, with an OpenAI API
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [kserve, aya, rocm, llm]
